#pragma once

// Loads and calls saved kernels. Link lanewise::runtime.

#include "ir/support/error.h"
#include "ir/support/interrupt.h"
#include "targets/runtime/array.h"
#include "targets/runtime/dlpack.h"
#include "targets/runtime/kernel.h"
#include "targets/runtime/timer.h"
