#include <elf.h>

#include <thread>

#include "tests/targets/launcher/fixture.h"

namespace lanewise::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class Launcher : public WithStandIn {
 protected:
  Launcher() : WithStandIn(DeviceKind::rocm) {}
};

TEST_F(Launcher, DetectsTheArchitectureAndItsFeatures) {
  ASSERT_THAT(devices(DeviceKind::rocm), SizeIs(2));
  const DeviceInfo& info = info_of({DeviceKind::rocm, 1});
  EXPECT_EQ(info.name, "Stand-in");
  EXPECT_EQ(info.max_shared_bytes, 65536);
  EXPECT_EQ(info.cache_bytes, 1 << 23);
  EXPECT_THAT(info.max_block, ElementsAre(1024, 1024, 64));

  const Kernel kernel = build(add_constant(100), "rocm");
  EXPECT_EQ(kernel.target(), "rocm:gfx90a:sramecc+:xnack-");
  EXPECT_EQ(kernel.machine().processors, 104);
  call(kernel, {});
  EXPECT_THAT(driver_.images, ElementsAre(HasSubstr("gfx90a:sramecc+:xnack-")));
}

TEST_F(Launcher, SuitsTheCodeObjectToTheRuntime) {
  for (const auto& [hip, version] : {std::pair(50221153, 4), {70051831, 5}}) {
    in_new_process([&] {
      installed_.hip_version = hip;
      call(build(add_constant(100), "rocm"));
      EXPECT_EQ(driver_.images.at(0).at(EI_ABIVERSION) + 2, version);
    });
  }
}

TEST_F(Launcher, PassesTheGridTheStreamAndTheArguments) {
  const Kernel kernel = build(add_constant(size_var("n"), 1, 256), "rocm");
  const Stream stream = Stream::create({DeviceKind::rocm, 0});
  constexpr int64_t length = (int64_t{1} << 31) - 1;
  constexpr uintptr_t far = uintptr_t{1} << 40;
  driver_.values_to_record = 3;
  kernel.call(std::array<CallArgument, 2>{at(0x1000, length + 4).slice(0, 4, length), at(far, length)},
              stream);

  const stand_in::Launch& launch = driver_.launches.at(0);
  EXPECT_EQ(launch.function->name, kernel.program().launches[0].name);
  EXPECT_GE(int64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2] * 256, length);
  EXPECT_LT(int64_t{launch.grid[0]} * 256, int64_t{1} << 32);  // HIP's limit
  EXPECT_THAT(launch.block, ElementsAre(256, 1, 1));
  EXPECT_EQ(launch.stream, stream.handle());
  EXPECT_THAT(launch.values, ::testing::UnorderedElementsAre(0x1010, far, length));
}

TEST_F(Launcher, LoadsEachVariantOnceForEachDevice) {
  const Kernel kernel = build(add_constant(100), "rocm");
  for (int round = 0; round < 2; ++round) {
    call(kernel, {}, 0);
    call(kernel, {}, 1);
    kernel(at(0x1004, 100), at(0x2000, 100));
  }
  EXPECT_THAT(driver_.launches, SizeIs(6));
  EXPECT_THAT(driver_.images, SizeIs(3));
}

TEST_F(Launcher, LeavesTheCurrentDeviceAsItWas) {
  const Kernel kernel = build(reversing_chain(100, 2), "rocm");
  std::jthread([&] {
    call(kernel, {}, 1);
    EXPECT_EQ(current_device(DeviceKind::rocm).index, 0);
  }).join();
  EXPECT_EQ(driver_.launches.at(1).context->device, 1);
  expect_error<CallError>([&] { kernel(at(0x1000, 100, 0), at(0x2000, 100, 1)); },
                          {"same device as 'x' (rocm:0), got one on rocm:1"});
  expect_error<CallError>([&] { call(kernel, {}, 2); }, {"no device rocm:2", "rocm:1  Stand-in"});
  EXPECT_THAT(driver_.launches, SizeIs(2));
}

TEST_F(Launcher, RunsHostArraysOnTheTargetsDevice) {
  Floats x(100), y(100);
  build(add_constant(100), "rocm:1")(x, y);
  EXPECT_EQ(driver_.launches.at(0).context->device, 1);
}

/// HIP 5 gives a null pointer, and HIP 7 an error that it keeps.
TEST_F(Launcher, GivesWorkspaceBackWhenMemoryRunsOut) {
  for (const int hip : {50221153, 70051831}) {
    in_new_process([&] {
      installed_.hip_version = hip;
      driver_.out_of_memory = true;
      expect_error<CallError>([&] { call(build(reversing_chain(100, 4), "rocm")); },
                              {"400 bytes of workspace", "hipErrorOutOfMemory"});
      EXPECT_EQ(driver_.sequence, "+L-");
    });
  }
}

TEST_F(Launcher, RefusesToCaptureWorkspaceBeforeHip55) {
  in_new_process([&] {
    installed_.hip_version = 50422804;
    const Stream stream = Stream::create({kind_, 0});
    driver_.captured_stream = stream.handle();
    expect_error<CallError>([&] { call(build(reversing_chain(100, 2), "rocm"), stream); },
                            {"workspace while a graph is captured", "HIP 5.5"});
    call(build(add_constant(100), "rocm"), stream);
    EXPECT_EQ(driver_.sequence, "L");
  });
}

TEST_F(Launcher, BuildsAndRunsOnEveryRadeon) {
  for (const char* processor :
       {"gfx90c", "gfx1010", "gfx1031", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1200"}) {
    in_new_process([&] {
      installed_.processor = processor;
      installed_.features = "";
      call(build(add_constant(100), best_target()));
      EXPECT_THAT(driver_.images, ElementsAre(HasSubstr(processor)));
    });
  }
}

TEST_F(Launcher, FlushesMoreThanTheInfinityCache) {
  in_new_process([&] {
    installed_.processor = "gfx942";
    measure({kind_, 0}, [] {}, {.flush_cache = true});
    EXPECT_EQ(driver_.cleared_bytes, 512 << 20);
  });
}

TEST_F(Launcher, SkipsAnEmptyGridAndRefusesOneTooLarge) {
  const Kernel kernel = build(add_constant(size_var("n")), "rocm");
  kernel(at(0, 0), at(0, 0));
  constexpr int64_t length = int64_t{1} << 44;
  expect_error<CallError>([&] { kernel(at(0x1000, length), at(length * 8, length)); },
                          {"blocks along block_", "the limit is"});
  EXPECT_THAT(driver_.launches, IsEmpty());
}

TEST_F(Launcher, NamesTheArchitectureThatTheDeviceNeeds) {
  expect_error<CallError>([&] { call(build(add_constant(100), "rocm:gfx1100"), {}); },
                          {"hipErrorNoBinaryForGpu", "'rocm:gfx90a:sramecc+:xnack-'"});
}

TEST_F(Launcher, TimesWithEvents) {
  const std::array<CallArgument, 2> arguments = {at(0x1000, 100), at(0x2000, 100)};
  EXPECT_DOUBLE_EQ(measure(build(reversing_chain(100, 3), "rocm"), arguments, {.flush_cache = true}).median,
                   3e-3);
}

}  // namespace
}  // namespace lanewise::testing
