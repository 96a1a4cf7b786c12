#include "common/base/threads/cancellation.hpp"

#include <pthread.h>

namespace hawser::base {
namespace {

thread_local bool window_allowed = false;

}  // namespace

CancelShield::CancelShield() : enclosing_window_allowed_(window_allowed) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state_outside_);
    window_allowed = state_outside_ == PTHREAD_CANCEL_ENABLE;
}

CancelShield::~CancelShield() {
    window_allowed = enclosing_window_allowed_;
    pthread_setcancelstate(state_outside_, nullptr);
}

CancelWindow::CancelWindow() : opened_(window_allowed) {
    if (opened_) {
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
    }
}

CancelWindow::~CancelWindow() {
    if (opened_) {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    }
}

}  // namespace hawser::base
