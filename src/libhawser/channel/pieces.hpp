// What is left of a scatter or gather list.
#pragma once

#include <cstddef>
#include <vector>

namespace hawser::detail {

template <class Span>
class Pieces {
public:
    template <class List>
    void assign(const List& list) {
        spans_.assign(list.begin(), list.end());
        index_ = done_ = left_ = 0;
        for (const Span& span : spans_) {
            left_ += span.size();
        }
        consume(0);
    }

    [[nodiscard]] size_t done() const { return done_; }
    [[nodiscard]] size_t left() const { return left_; }
    [[nodiscard]] Span front() const { return spans_[index_]; }  // never empty while some is left

    // At most the front piece.
    void consume(size_t size) {
        done_ += size;
        left_ -= size;
        for (; index_ < spans_.size(); ++index_, size = 0) {
            spans_[index_] = spans_[index_].subspan(size);
            if (!spans_[index_].empty()) {
                break;
            }
        }
    }

private:
    std::vector<Span> spans_;
    size_t index_ = 0;
    size_t done_ = 0;
    size_t left_ = 0;
};

}  // namespace hawser::detail
