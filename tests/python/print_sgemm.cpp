// Prints the steps and the loops of the C++ benchmark's SGEMM, in both of its tilings.

#include <iostream>

#include "benchmarks/sgemm_schedule.h"

int main() {
  using namespace lanewise;
  for (const SgemmTiling& tiling : {SgemmTiling{}, amd_tiling}) {
    const Schedule s = sgemm_schedule(512, 384, 256, tiling);
    std::cout << s.trace().str() << s.str();
  }
}
