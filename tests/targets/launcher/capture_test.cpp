// Graph captures, on CUDA and on HIP.
#include "tests/targets/launcher/fixture.h"

namespace lanewise::testing {
namespace {

class Capture : public ::testing::WithParamInterface<DeviceKind>, public WithStandIn {
 protected:
  Capture() : WithStandIn(GetParam()) {}

  [[nodiscard]] Stream begin_capture() const {
    Stream stream = Stream::create({kind_, 0});
    driver_.captured_stream = stream.handle();
    return stream;
  }

  /// Each dies while its launch is queued.
  void drop_kernels(int count, const Stream& stream = {}) const {
    const TemporaryDirectory directory;
    build(add_constant(100), target_).save(directory.path / "kernel.lwk");
    for (int n = 0; n < count; ++n) call(load(directory.path / "kernel.lwk"), stream);
  }
};

TEST_P(Capture, HoldsWorkspaceOnTheStreamOnlyWhileItIsNeeded) {
  const Stream stream = begin_capture();
  call(build(reversing_chain(100, 4), target_), stream);
  EXPECT_EQ(driver_.sequence, "+L+L-+L-L-");
  EXPECT_THAT(driver_.workspace_streams, ::testing::ElementsAre(stream.handle()));
}

TEST_P(Capture, RefusesToWaitForItsStream) {
  const Stream stream = begin_capture();
  Floats x(100), y(100);
  expect_error<CallError>(
      [&] { build(add_constant(100), target_).call(std::array<CallArgument, 2>{x, y}, stream); },
      {"host arrays cannot be copied while a graph is captured"});
  expect_error<CallError>([&] { synchronize({kind_, 0}, stream); },
                          {"while a graph is captured", "end the capture"});
}

TEST_P(Capture, SurvivesAnyWorkOnAnotherStream) {
  const Stream captured = begin_capture(), other = Stream::create({kind_, 0});
  const Kernel kernel = build(reversing_chain(100, 2), target_);
  Floats x(100), y(100);
  call(kernel, other);
  kernel.call(std::array<CallArgument, 2>{x, y}, other);
  synchronize({kind_, 0}, other);
  EXPECT_EQ(driver_.sequence, "+LL-+LL-");
  EXPECT_THAT(driver_.mistakes, ::testing::IsEmpty());
}

TEST_P(Capture, SurvivesTheUnloadingOfDeadKernels) {
  in_new_process([&] {
    drop_kernels(256);
    const Stream captured = begin_capture(), other = Stream::create({kind_, 0});
    EXPECT_EQ(driver_.unloaded, 0);
    call(build(add_constant(100), target_), other);
    EXPECT_EQ(driver_.unloaded, 256);
  });
}

TEST_P(Capture, KeepsTheCodeOfADeadKernelForItsGraph) {
  in_new_process([&] {
    const Stream stream = begin_capture();
    drop_kernels(3, stream);
    driver_.captured_stream = nullptr;
    drop_kernels(300);
    EXPECT_EQ(driver_.unloaded, 256);
  });
}

TEST_P(Capture, RefusesWorkspaceWhereThereAreNoPools) {
  in_new_process([&] {
    installed_.has_pools = false;
    const Kernel kernel = build(reversing_chain(100, 2), target_);
    call(kernel);
    const Stream stream = begin_capture();
    expect_error<CallError>([&] { call(kernel, stream); }, {"while a graph is captured", "memory pools"});
    EXPECT_EQ(driver_.sequence, "LL");
  });
}

INSTANTIATE_TEST_SUITE_P(On, Capture, ::testing::Values(DeviceKind::cuda, DeviceKind::rocm),
                         [](const auto& kind) { return std::string(name_of(kind.param)); });

}  // namespace
}  // namespace lanewise::testing
