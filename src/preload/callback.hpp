// A reference to a lambda, for the length of a call. Unlike std::function it never allocates.
#pragma once

#include <type_traits>

namespace hawser::preload {

template <class Signature>
class Callback;

template <class Return, class... Arguments>
class Callback<Return(Arguments...)> {
public:
    template <class Lambda>
        requires(!std::is_same_v<Lambda, Callback>)
    Callback(const Lambda& lambda)
        : lambda_(&lambda), call_([](const void* called, Arguments... arguments) -> Return {
              return (*static_cast<const Lambda*>(called))(arguments...);
          }) {}

    Return operator()(Arguments... arguments) const { return call_(lambda_, arguments...); }

private:
    const void* lambda_;
    Return (*call_)(const void*, Arguments...);
};

}  // namespace hawser::preload
