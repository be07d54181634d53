#pragma once

#include "targets/host/driver/abi.h"

namespace lanewise::targets::host {

/// They rely on how fibers take turns: a wave runs, lowest lane first, until all its lanes are at a barrier.
extern const Units fiber_units;
/// Forgets the threads that an interrupted launch left at a barrier.
void reset_units();

}  // namespace lanewise::targets::host
