#pragma once

#include "targets/opencl/driver/api.h"

namespace lanewise::runtime::opencl {

/// To call before anything that blocks on the queue. A CPU may take hours over a GPU's problem, so for one of
/// those this waits for the queue's work in a way that an InterruptScope can end. The work itself goes on.
void wait_interruptibly(cl_command_queue queue);

}  // namespace lanewise::runtime::opencl
