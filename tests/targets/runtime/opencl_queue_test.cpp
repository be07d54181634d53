#include "targets/opencl/driver/api.h"
#include "tests/targets/runtime/fixtures.h"

#include <dlfcn.h>

namespace lanewise::testing {
namespace {

using runtime::opencl::api;
using runtime::opencl::query;
using ::testing::ElementsAre;

/// A context, a queue and a buffer of the user's own.
class UsersOpenCl : public ::testing::Test {
 protected:
  void SetUp() override {
    if (devices(DeviceKind::opencl).empty()) GTEST_SKIP() << "there is no OpenCL device";
    device_ = current_device(DeviceKind::opencl);
    auto* ours = static_cast<cl_command_queue>(Stream::default_of(device_).handle());
    id_ = query<cl_device_id>(api().clGetCommandQueueInfo, ours, CL_QUEUE_DEVICE);
    context_ = api().clCreateContext(nullptr, 1, &id_, nullptr, nullptr, nullptr);
    queue_ = api().clCreateCommandQueue(context_, id_, 0, nullptr);
    buffer_ = api().clCreateBuffer(context_, CL_MEM_COPY_HOST_PTR, length * sizeof(float),
                                   counting(length).data(), nullptr);
    ASSERT_NE(buffer_, nullptr);
  }
  void TearDown() override {
    if (buffer_ == nullptr) return;
    api().clReleaseMemObject(buffer_);
    api().clReleaseCommandQueue(queue_);
    loader<decltype(clReleaseContext)>("clReleaseContext")(context_);
  }

  template <class Function>
  static Function* loader(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name));
  }
  [[nodiscard]] ArrayView four_from(int64_t first) const {
    return window(view(buffer_, f32, {length}, device_), first, {4});
  }
  void call(const ArrayView& x, const ArrayView& y) const {
    kernel_.call(std::array<CallArgument, 2>{x, y}, Stream(queue_));
  }

  static constexpr int64_t length = 2048;
  Kernel kernel_ = build(reversing_chain(4, 2), "opencl:generic");
  Device device_;
  cl_device_id id_ = nullptr;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  cl_mem buffer_ = nullptr;
};

TEST_F(UsersOpenCl, RunsOnTheirQueueAtTheirOffsets) {
  call(four_from(101), four_from(1));
  Floats head(6);
  api().clEnqueueReadBuffer(queue_, buffer_, CL_TRUE, 0, 6 * sizeof(float), head.data(), 0, nullptr, nullptr);
  EXPECT_THAT(head, ElementsAre(0, 103, 104, 105, 106, 5));

  const Array result({4}, f32, device_, Stream(queue_));
  call(four_from(0), result.view());
  EXPECT_THAT(result.to_vector<float>(Stream(queue_)), ElementsAre(2, 105, 106, 107));
}

TEST_F(UsersOpenCl, RefusesWhatLiesOutsideTheBufferOrTheContext) {
  expect_error<CallError>([&] { call(four_from(0), four_from(length - 3)); },
                          {"argument 'stage1'", "buffer of 8192 bytes", "8180 to 8196"});
  expect_error<CallError>([&] { kernel_(four_from(0), four_from(4)); },
                          {"argument 'x'", "queue's OpenCL context"});
}

TEST_F(UsersOpenCl, RefusesAReadOnlyBufferAsAnOutput) {
  cl_mem fixed = api().clCreateBuffer(context_, CL_MEM_READ_ONLY, 4 * sizeof(float), nullptr, nullptr);
  expect_error<CallError>([&] { call(four_from(0), view(fixed, f32, {4}, device_)); },
                          {"argument 'stage1'", "read-only buffer"});
  api().clReleaseMemObject(fixed);
}

TEST_F(UsersOpenCl, TakesAWriteOnlyBufferOnlyWhereItIsNotRead) {
  cl_mem sink = api().clCreateBuffer(context_, CL_MEM_WRITE_ONLY, 4 * sizeof(float), nullptr, nullptr);
  const ArrayView unreadable = view(sink, f32, {4}, device_);
  call(four_from(0), unreadable);
  Floats result(4);
  api().clEnqueueReadBuffer(queue_, sink, CL_TRUE, 0, 4 * sizeof(float), result.data(), 0, nullptr, nullptr);
  EXPECT_THAT(result, ElementsAre(2, 3, 4, 5));
  expect_error<CallError>([&] { call(unreadable, four_from(0)); },
                          {"argument 'x'", "write-only", "CL_MEM_READ_WRITE"});

  const Tensor x = placeholder({4}, f32, "x");
  const Tensor twice = compute({4}, [&](const Expr& i) { return 2 * x(i); }, "twice");
  const Tensor reversed = compute({4}, [&](const Expr& i) { return twice(3 - i); }, "reversed");
  Schedule s({x, twice, reversed});
  for (const Tensor& stage : s.stages()) s.bind_thread(s.loops(stage)[0], thread_x);
  const std::array<CallArgument, 3> arguments = {four_from(0), unreadable, four_from(4)};
  expect_error<CallError>([&] { build(s, "opencl:generic").call(arguments, Stream(queue_)); },
                          {"argument 'twice'", "write-only"});
  api().clReleaseMemObject(sink);
}

TEST_F(UsersOpenCl, SeesOverlapThroughASubBuffer) {
  const cl_buffer_region region = {.origin = 4096, .size = 16};
  cl_mem part = loader<decltype(clCreateSubBuffer)>("clCreateSubBuffer")(
      buffer_, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr);
  expect_error<CallError>([&] { call(four_from(1022), view(part, f32, {4}, device_)); }, {"overlaps 'x'"});
  api().clReleaseMemObject(part);
}

TEST_F(UsersOpenCl, RefusesAnOutOfOrderQueue) {
  cl_command_queue unordered =
      api().clCreateCommandQueue(context_, id_, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, nullptr);
  if (unordered == nullptr) GTEST_SKIP() << "the device has no such queues";
  expect_error<CallError>([&] { synchronize(device_, Stream(unordered)); }, {"in-order"});
  api().clReleaseCommandQueue(unordered);
}

TEST_F(UsersOpenCl, TakesLimitsFromTheDevice) {
  const Machine machine = machine_of(device_.str());
  EXPECT_LE(machine.max_shared_bytes, query<cl_ulong>(api().clGetDeviceInfo, id_, CL_DEVICE_LOCAL_MEM_SIZE));
  EXPECT_LE(machine.max_threads, query<size_t>(api().clGetDeviceInfo, id_, CL_DEVICE_MAX_WORK_GROUP_SIZE));
  EXPECT_FALSE(info_of(device_).platform.empty());
}

}  // namespace
}  // namespace lanewise::testing
