#include <dlfcn.h>

#include <ctime>

#include "tests/targets/runtime/fixtures.h"

namespace lanewise::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsSupersetOf;

TEST(Targets, NameAMachine) {
  EXPECT_EQ(machine_of("cuda:sm_90").wave_size, 32);
  EXPECT_EQ(machine_of("rocm:gfx90a:xnack-").name, "gfx90a");
  EXPECT_EQ(machine_of("host:gfx942").wave_size, 64);
  EXPECT_THAT(target_names(),
              IsSupersetOf({"host", "cuda:sm_90", "rocm:gfx900", "opencl:intel", "host:gfx942"}));
  for (const std::string& name : target_names()) EXPECT_GT(machine_of(name).max_threads, 0) << name;
  EXPECT_THAT(devices(device_named(best_target()).kind), ::testing::Not(::testing::IsEmpty()));
}

TEST(Targets, IncludeTheNewestGpus) {
  for (const std::string name : {"sm_103", "sm_110", "sm_121"})
    EXPECT_THAT(build(add_constant(4), "cuda:" + name).source("asm"), HasSubstr(".target " + name));
  for (const std::string name : {"gfx1031", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1200"})
    EXPECT_EQ(machine_of("rocm:" + name).matrix_instructions.empty(), name == "gfx1031") << name;
}

TEST(Targets, LimitTheParametersOfALaunch) {
  EXPECT_THAT(build(sum_of_arrays(511), "cuda:sm_80").source("asm"), HasSubstr(".version 7.0"));
  const Schedule many = sum_of_arrays(560);
  EXPECT_THAT(build(many, "cuda:sm_80").source("asm"), HasSubstr(".version 8.1"));
  expect_error<BuildError>([&] { build(many, "rocm:gfx942"); }, {"561 arrays", "4488 bytes of parameters",
                                                                 "gfx942 allows 4096", "stack some arrays"});
  expect_error<BuildError>([&] { build(many, "opencl:generic"); }, {"generic allows 1024"});
}

TEST(Targets, AreRefusedWithTheChoices) {
  expect_error<BuildError>([] { machine_of("metal"); },
                           {"unknown target 'metal'", "cuda, rocm, opencl or host"});
  expect_error<BuildError>([] { machine_of(""); }, {"unknown target ''"});
  expect_error<BuildError>([] { machine_of("cuda:"); }, {"unknown architecture ''", "sm_90"});
  expect_error<BuildError>([] { machine_of("rocm:gfx9999"); }, {"unknown architecture 'gfx9999'", "gfx900"});
  expect_error<BuildError>([] { machine_of("opencl:99"); },
                           {"cannot build for 'opencl:99'", "opencl:generic"});
  expect_error<BuildError>([] { build(add_constant(4), "rocm:gfx90a:turbo+"); }, {"turbo"});
}

TEST(Targets, SayThatCudaIsMissing) {
  if (!devices(DeviceKind::cuda).empty()) GTEST_SKIP() << "there is a CUDA device";
  expect_error<BuildError>([] { build(add_constant(4), "cuda"); },
                           {"cannot build for 'cuda'", "found", "cuda:sm_90"});
  Floats x(4), y(4);
  expect_error<CallError>([&] { build(add_constant(4), "cuda:sm_90")(x, y); }, {"found"});
}

TEST(Targets, PassOnTheRealHipRuntimesWordThatItHasNoDevice) {
  if (dlopen("libamdhip64.so", RTLD_NOW) == nullptr) GTEST_SKIP() << "HIP is not installed";
  if (!devices(DeviceKind::rocm).empty()) GTEST_SKIP() << "there is a ROCm device";
  expect_error<BuildError>([] { machine_of("rocm"); },
                           {"no ROCm device was found", "hipErrorNoDevice (100)", "rocm:gfx942"});
}

TEST(Kernel, DescribesItself) {
  const Kernel kernel = build(add_constant(size_var("n")), "rocm:gfx900");
  EXPECT_EQ(kernel.target(), "rocm:gfx900");
  EXPECT_EQ(kernel.machine().name, "gfx900");
  EXPECT_EQ(kernel.program().launches.size(), 1);
  EXPECT_EQ(kernel.arguments().at(1).shape, "[n]");
  EXPECT_GT(kernel.resources().at(0).registers, 0);
  EXPECT_THAT(kernel.source("ir"), HasSubstr("input x"));
  EXPECT_THAT(kernel.source("llvm"), HasSubstr("amdgpu_kernel"));
  EXPECT_THAT(kernel.source("asm"), HasSubstr("s_endpgm"));
  expect_error<Error>([&] { (void)kernel.source("opencl"); }, {"no source 'opencl'", "'ir', 'asm', 'llvm'"});
}

TEST(Build, AutoScheduleIsWhatBuildUses) {
  const Arguments arguments = matrix_sum();
  const Schedule schedule = auto_schedule(arguments, "opencl:amd");
  EXPECT_FALSE(schedule.trace().steps.empty());
  EXPECT_EQ(build(schedule, "opencl:amd").source("opencl"), build(arguments, "opencl:amd").source("opencl"));
}

TEST(Build, TakesTimeLinearInTheLaunches) {
  const auto seconds = [](int stages) {
    const std::clock_t start = std::clock();
    const Kernel kernel = build(reversing_chain(size_var("n"), stages), "host");
    const double taken = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    Floats result(40);
    kernel(counting(40), result);
    EXPECT_EQ(result, counting(40, static_cast<float>(stages)));
    EXPECT_EQ(kernel.program().launches.size(), stages);
    return taken;
  };
  seconds(2);
  const double few = (seconds(20) + seconds(20)) / 2;
  EXPECT_LT(seconds(200), 15 * few);
}

}  // namespace
}  // namespace lanewise::testing
