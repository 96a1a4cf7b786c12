// A list whose links live in its members, so that joining and leaving can't fail.
#pragma once

namespace hawser::detail {

// Derive from this to be in one List<T, Tag> at a time. A member leaves when it is destroyed.
template <class Tag = void>
class Linked {
public:
    Linked() = default;
    ~Linked() { unlink(); }
    Linked(const Linked&) = delete;
    Linked& operator=(const Linked&) = delete;

    [[nodiscard]] bool linked() const { return next_ != this; }

    void unlink() {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        previous_ = next_ = this;
    }

private:
    template <class, class>
    friend class List;

    Linked* previous_ = this;
    Linked* next_ = this;
};

template <class T, class Tag = void>
class List {
public:
    [[nodiscard]] bool empty() const { return !head_.linked(); }
    [[nodiscard]] T* front() const { return empty() ? nullptr : static_cast<T*>(head_.next_); }

    void push_back(T& member) {
        Linked<Tag>& link = member;
        link.unlink();
        link.previous_ = head_.previous_;
        link.next_ = &head_;
        head_.previous_->next_ = &link;
        head_.previous_ = &link;
    }

    T* pop_front() {
        T* first = front();
        head_.next_->unlink();
        return first;
    }

    // Moves every member of `other` to the end of this.
    void append(List& other) {
        while (T* member = other.front()) {
            push_back(*member);
        }
    }

private:
    Linked<Tag> head_;
};

}  // namespace hawser::detail
