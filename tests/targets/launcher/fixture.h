#pragma once

#include <bit>
#include <functional>

#include "tests/targets/launcher/stand_in.h"
#include "tests/targets/runtime/fixtures.h"

namespace lanewise::testing {

/// Puts the stand-in in the place of the drivers, and expects it to see no mistake and no leak.
class WithStandIn : public ::testing::Test {
 protected:
  explicit WithStandIn(DeviceKind kind) : kind_(kind), target_(name_of(kind)) {}

  void SetUp() override {
    if (kind_ == DeviceKind::cuda && !LANEWISE_HAS_CUDA_STAND_IN) GTEST_SKIP() << "cuda.h was not found";
    install(kind_, STAND_IN_NAME);
    driver_ = {};
    stand_in::contexts().clear();
  }
  void TearDown() override { expect_no_trace(); }

  /// The others are missing.
  static void install(DeviceKind kind, const char* library) {
    const auto set = [&](const char* variable, DeviceKind its_kind) {
      setenv(variable, its_kind == kind ? library : "/no/such/library.so", 1);
    };
    set("LANEWISE_CUDA_LIBRARY", DeviceKind::cuda);
    set("LANEWISE_HIP_LIBRARY", DeviceKind::rocm);
    set("LANEWISE_OPENCL_LIBRARY", DeviceKind::opencl);
  }

  /// A process opens each driver once, so a test that changes the installation needs one of its own.
  void in_new_process(const std::function<void()>& test) const {
    const auto run = [&] {
      test();
      expect_no_trace();
      const ::testing::TestResult& result =
          *::testing::UnitTest::GetInstance()->current_test_info()->result();
      for (int n = 0; n < result.total_part_count(); ++n) std::cerr << result.GetTestPartResult(n);
      std::_Exit(HasFailure() ? 1 : 0);
    };
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "");
  }

  /// The stand-in never reads a kernel's arrays, so any address will do.
  [[nodiscard]] ArrayView at(uintptr_t address, int64_t length, int device = 0) const {
    return view(std::bit_cast<void*>(address), f32, {length}, {kind_, device});
  }
  void call(const Kernel& kernel, const Stream& stream = {}, int device = 0) const {
    kernel.call(std::array<CallArgument, 2>{at(0x1000, 100, device), at(0x2000, 100, device)}, stream);
  }

  DeviceKind kind_;
  std::string target_;
  stand_in::Driver& driver_ = stand_in::driver();
  stand_in::Installation& installed_ = stand_in::installation();

 private:
  void expect_no_trace() const {
    EXPECT_THAT(driver_.mistakes, ::testing::IsEmpty());
    EXPECT_EQ(driver_.allocations, 0);
    EXPECT_FALSE(stand_in::relaxed_capture());
    EXPECT_EQ(stand_in::last_error(), 0) << "the next user of HIP would take it for its own";
  }
};

}  // namespace lanewise::testing
