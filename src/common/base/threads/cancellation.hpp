// pthread_cancel acts only where we choose to wait.
//
// Cancellation unwinds the stack, and aborts the process if it starts inside a destructor or a
// noexcept function. close() and write() are cancellation points, so every C entry point raises a
// shield, and each long wait opens a window in it.
#pragma once

namespace hawser::base {

class CancelShield {
public:
    CancelShield();
    ~CancelShield();
    CancelShield(const CancelShield&) = delete;
    CancelShield& operator=(const CancelShield&) = delete;

private:
    int state_outside_ = 0;
    bool enclosing_window_allowed_;
};

// Lets cancellation in again, if the code outside the innermost shield allowed it. Never open one
// below a destructor or a noexcept function without raising a new shield there first.
class CancelWindow {
public:
    CancelWindow();
    ~CancelWindow();
    CancelWindow(const CancelWindow&) = delete;
    CancelWindow& operator=(const CancelWindow&) = delete;

private:
    bool opened_;
};

}  // namespace hawser::base
