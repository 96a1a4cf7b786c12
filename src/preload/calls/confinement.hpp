// What the calls that confine a process do first, for when they are made by number.
#pragma once

#include "preload/callback.hpp"

namespace hawser::preload {

long change_credentials(const char* name, Callback<long()> call);
void before_io_uring();
void before_seccomp();

}  // namespace hawser::preload
