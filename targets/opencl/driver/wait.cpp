#include "targets/opencl/driver/wait.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>

#include "ir/support/interrupt.h"

namespace lanewise::runtime::opencl {

void wait_interruptibly(cl_command_queue queue) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  auto* device = query<cl_device_id>(api().clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE);
  if ((query<cl_device_type>(api().clGetDeviceInfo, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) == 0)
    return;

  cl_event marker = nullptr;
  check(api().clEnqueueMarkerWithWaitList(queue, 0, nullptr, &marker), "mark the queue's work");
  const std::shared_ptr<_cl_event> owner(marker, api().clReleaseEvent);
  check(api().clFlush(queue), "start the queue's work");
  const Clock::time_point start = Clock::now();
  // A failure is negative, and is left for the blocking call to report.
  while (query<cl_int>(api().clGetEventInfo, marker, CL_EVENT_COMMAND_EXECUTION_STATUS) > CL_COMPLETE) {
    InterruptScope::check();
    const Clock::duration waited = Clock::now() - start;
    if (waited < 200us) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, 10ms));
    }
  }
}

}  // namespace lanewise::runtime::opencl
