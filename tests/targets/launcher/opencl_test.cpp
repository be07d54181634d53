#include <map>

#include "targets/opencl/driver/api.h"
#include "tests/targets/launcher/fixture.h"

namespace lanewise::testing {
namespace {

/// The system's OpenCL devices, with some of their answers replaced.
class OpenCl : public WithStandIn {
 protected:
  OpenCl() : WithStandIn(DeviceKind::opencl) {}

  void with_answers(const std::map<int, std::string>& answers, const std::function<void()>& test) const {
    in_new_process([&] {
      install(kind_, OPENCL_STAND_IN);
      for (const auto& [question, answer] : answers)
        setenv(("STAND_IN_CL_" + std::to_string(question)).c_str(), answer.c_str(), 1);
      test();
    });
  }

  const std::string gpu_ = std::to_string(CL_DEVICE_TYPE_GPU);
};

TEST_F(OpenCl, AGpuThatCannotBeUsedIsNotHidden) {
  for (const auto& [question, answer, reason] :
       {std::tuple(CL_DEVICE_VERSION, "OpenCL 1.1 Mesa", "has OpenCL 1.1, and Lanewise needs 1.2"),
        {CL_DEVICE_OPENCL_C_VERSION, "OpenCL C 1.1 ", "has OpenCL C 1.1"},
        {CL_DEVICE_COMPILER_AVAILABLE, "0", "has no OpenCL compiler"}}) {
    with_answers({{CL_DEVICE_TYPE, gpu_}, {question, answer}}, [&] {
      expect_error<BuildError>(best_target, {"cannot use", reason});
      expect_error<BuildError>([] { build(add_constant(4), "opencl"); }, {reason});
      Floats x(4), y(4);
      expect_error<CallError>([&] { build(add_constant(4), "opencl:generic")(x, y); }, {reason});
    });
  }
}

TEST_F(OpenCl, ACpuThatCannotBeUsedIsPassedOver) {
  with_answers({{CL_DEVICE_TYPE, std::to_string(CL_DEVICE_TYPE_CPU)}, {CL_DEVICE_VERSION, "OpenCL 1.1 "}},
               [] { EXPECT_EQ(best_target(), "host"); });
}

TEST_F(OpenCl, StandsInOnlyForTheSameVendorsBackEnd) {
  const auto add_old_radeon = [&] {
    setenv("LANEWISE_HIP_LIBRARY", STAND_IN_NAME, 1);
    installed_.processor = "gfx803";
  };
  with_answers({{CL_DEVICE_TYPE, gpu_}, {CL_DEVICE_VENDOR, "Advanced Micro Devices, Inc."}}, [&] {
    add_old_radeon();
    EXPECT_EQ(best_target(), "opencl");
  });
  with_answers({{CL_DEVICE_TYPE, gpu_}, {CL_DEVICE_VENDOR, "Intel(R) Corporation"}}, [&] {
    add_old_radeon();
    expect_error<BuildError>(best_target, {"gfx803", "name the target 'opencl'"});
  });
}

TEST_F(OpenCl, AKernelsOwnLimitsAreChecked) {
  Floats x(64), y(64);
  const auto run = [&] { build(add_constant(64, 1, 64), "opencl:generic")(x, y); };
  with_answers({{CL_DEVICE_EXTENSIONS, "none"}, {CL_KERNEL_WORK_GROUP_SIZE, "32"}},
               [&] { expect_error<CallError>(run, {"kernel 'y'", "has 64 threads", "allows it 32"}); });
  with_answers({{CL_DEVICE_EXTENSIONS, "none"},
                {CL_KERNEL_LOCAL_MEM_SIZE, "32768"},
                {CL_DEVICE_LOCAL_MEM_SIZE, "16384"}},
               [&] { expect_error<CallError>(run, {"32768 bytes of local memory", "allows it 16384"}); });
}

TEST_F(OpenCl, TheRoomForParametersIsTheDevicesOwn) {
  with_answers({{CL_DEVICE_MAX_PARAMETER_SIZE, "256"}}, [&] {
    expect_error<BuildError>([] { build(sum_of_arrays(32), "opencl"); },
                             {"264 bytes of parameters", "allows 256"});
    const Kernel kernel = build(sum_of_arrays(31), "opencl");
    const Array x(view(counting(8)), current_device(kind_)), total({4}, f32, current_device(kind_));
    const auto add_from = [&](int64_t first) {
      std::vector<CallArgument> arguments(31, window(x.view(), first, {4}));
      arguments.emplace_back(total);
      kernel.call(arguments);
    };
    add_from(0);
    EXPECT_THAT(total.to_vector<float>(), ::testing::ElementsAre(0, 31, 62, 93));
    expect_error<CallError>([&] { add_from(1); }, {"allows 256", "pass contiguous arrays"});
  });
}

}  // namespace
}  // namespace lanewise::testing
