// Like std::function, but it may hold move-only things, such as a Connection.
#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <type_traits>
#include <utility>

namespace hawser {

template <class Signature>
class Callback;

// Holds up to six pointers' worth of captures without allocating.
template <class Return, class... Arguments>
class Callback<Return(Arguments...)> {
public:
    Callback() = default;

    template <class F>
        requires(!std::is_same_v<F, Callback> && std::is_invocable_r_v<Return, F&, Arguments...>)
    Callback(F function) {
        if constexpr (sizeof(F) <= sizeof storage_ && alignof(F) <= alignof(void*) &&
                      std::is_nothrow_move_constructible_v<F>) {
            hold(std::move(function));
        } else {
            hold(Boxed<F>{new F(std::move(function))});
        }
    }

    Callback(Callback&& other) noexcept { take(other); }
    Callback& operator=(Callback&& other) noexcept {
        if (this != &other) {
            const Callback old{std::move(*this)};  // its captures may own `other`
            take(other);
        }
        return *this;
    }
    ~Callback() {
        if (relocate_ != nullptr) {
            relocate_(storage_, nullptr);
        }
    }

    explicit operator bool() const { return call_ != nullptr; }
    Return operator()(Arguments... arguments) {  // NOLINT(performance-unnecessary-value-param): forwarded
        return call_(storage_, std::forward<Arguments>(arguments)...);
    }

private:
    template <class F>
    struct Boxed {
        explicit Boxed(F* owned) : function(owned) {}
        Boxed(Boxed&& other) noexcept : function(std::exchange(other.function, nullptr)) {}
        ~Boxed() { delete function; }
        Return operator()(Arguments... arguments) {
            return static_cast<Return>((*function)(std::forward<Arguments>(arguments)...));
        }

        F* function;
    };

    template <class F>
    void hold(F function) noexcept {
        new (storage_) F(std::move(function));
        call_ = [](void* held, Arguments&&... arguments) -> Return {
            return static_cast<Return>((*static_cast<F*>(held))(std::forward<Arguments>(arguments)...));
        };
        if constexpr (!std::is_trivially_copyable_v<F>) {
            relocate_ = [](void* from, void* to) noexcept {
                if (to != nullptr) {
                    new (to) F(std::move(*static_cast<F*>(from)));
                }
                static_cast<F*>(from)->~F();
            };
        }
    }

    void take(Callback& other) noexcept {
        call_ = std::exchange(other.call_, nullptr);
        relocate_ = std::exchange(other.relocate_, nullptr);
        if (relocate_ != nullptr) {
            relocate_(other.storage_, storage_);
        } else if (call_ != nullptr) {
            std::memcpy(storage_, other.storage_, sizeof storage_);
        }
    }

    Return (*call_)(void*, Arguments&&...) = nullptr;
    // Null for captures that move as plain bytes. With a null `to` it only destroys.
    void (*relocate_)(void* from, void* to) noexcept = nullptr;
    alignas(void*) std::byte storage_[6 * sizeof(void*)] = {};
};

}  // namespace hawser
