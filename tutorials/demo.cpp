// Schedules an SGEMM, runs it on the best device present, and shows the code for each back end.

#include <lanewise/lanewise.h>

#include <cstdio>
#include <iostream>
#include <sstream>
#include <string>

#include "benchmarks/sgemm_problem.h"
#include "benchmarks/sgemm_schedule.h"

namespace {

using namespace lanewise;

/// Prints the first line of a kernel's source that has each of `phrases`.
void show(const Schedule& schedule, const std::string& target, const std::string& kind,
          std::initializer_list<std::string> phrases) {
  constexpr size_t width = 110;
  const std::string source = build(schedule, target).source(kind);
  std::cout << '\n' << target << ", from source(\"" << kind << "\"):\n";
  for (const std::string& phrase : phrases) {
    std::istringstream lines(source);
    for (std::string line; std::getline(lines, line);) {
      if (line.find(phrase) == std::string::npos) continue;
      std::cout << "    " << line.substr(line.find_first_not_of(" \t"), width) << '\n';
      break;
    }
  }
}

int run(const std::string& target) {
  const Device device = device_named(target);
  const DeviceInfo& info = info_of(device);
  const int64_t size = info.is_gpu ? 4096 : 512;

  const Schedule schedule = sgemm_schedule(size, size, size);
  std::cout << "The schedule in benchmarks/sgemm_schedule.h gives these loops:\n\n" << schedule << '\n';
  const Kernel kernel = build(schedule, target);

  const SgemmProblem problem(size, size, size);
  const auto [a, b, c] = problem.upload(device);
  kernel(a, b, c);
  const double error = problem.error_of(c.to_vector<float>());
  const bool right = error <= SgemmProblem::tolerance;
  std::printf("SGEMM %ld x %ld x %ld on %s (%s)\n", size, size, size, info.name.c_str(),
              kernel.target().c_str());
  std::printf("  %s: relative error %.1e against a product in f64\n", right ? "correct" : "WRONG", error);
  if (!right) return 1;

  const double seconds =
      measure(kernel, std::array<CallArgument, 3>{a, b, c}, {.warmup = 1, .repeats = 7}).median;
  std::printf("  %.3f ms, %.1f GFLOP/s\n", seconds * 1e3, problem.operations() / seconds * 1e-9);
  if (!info.is_gpu) std::puts("  There is no GPU here. This time says nothing about one.");

  show(schedule, "rocm:gfx900", "asm",
       {"global_load_dwordx4", "ds_write_b128", "ds_read_b128", "v_fma", "global_store_dwordx4"});
  show(schedule, "cuda:sm_90", "asm",
       {"ld.global.", "cp.async", "st.shared.v", "ld.shared.v", "fma.rn", "st.global.v"});
  show(schedule, "opencl:intel", "opencl",
       {"reqd_work_group_size", "local float", "global float4", "barrier(", "fma("});
  show(schedule, "host", "llvm", {"load <4 x float>", "x float> @llvm.fm", "store <4 x float>"});
  return 0;
}

}  // namespace

/// Takes "host", "cuda", "rocm" or "opencl", perhaps with a device's number, in place of the best device.
int main(int argc, char** argv) try {
  return run(argc > 1 ? argv[1] : best_target());
} catch (const std::exception& error) {
  std::fprintf(stderr, "demo: %s\n", error.what());
  return 1;
}
