// A list whose links live in its members, so that joining and leaving can't fail.
#pragma once

namespace hawser::detail {

// Derive from this to be in one List at a time. A member leaves its list when it is destroyed.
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
    template <class>
    friend class List;

    Linked* previous_ = this;
    Linked* next_ = this;
};

template <class T>
class List {
public:
    [[nodiscard]] bool empty() const { return !head_.linked(); }
    [[nodiscard]] T* front() const { return empty() ? nullptr : static_cast<T*>(head_.next_); }
    [[nodiscard]] T& first() const { return static_cast<T&>(*head_.next_); }  // of a list that is not empty
    [[nodiscard]] T* back() const { return empty() ? nullptr : static_cast<T*>(head_.previous_); }
    [[nodiscard]] bool has_several() const { return head_.next_ != head_.previous_; }

    // The member leaves any list that it is in.
    void push_back(T& member) {
        Linked& link = member;
        if (link.linked()) {
            link.unlink();
        }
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
        if (other.empty()) {
            return;
        }
        head_.previous_->next_ = other.head_.next_;
        other.head_.next_->previous_ = head_.previous_;
        head_.previous_ = other.head_.previous_;
        head_.previous_->next_ = &head_;
        other.head_.previous_ = other.head_.next_ = &other.head_;
    }

    // Visits each member once, in order. A visit may remove or destroy any member.
    template <class Visit>
    void for_each(Visit&& visit) {
        List due;
        due.append(*this);
        while (T* member = due.front()) {
            push_back(*member);
            visit(*member);
        }
    }

private:
    Linked head_;
};

}  // namespace hawser::detail
