#include "targets/runtime/timer.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/support/interrupt.h"
#include "targets/runtime/driver.h"
#include "targets/runtime/staging.h"

namespace lanewise {

Timing measure(Device device, const std::function<void()>& enqueue, const TimerOptions& options) {
  constexpr int most_runs = 1'000'000;
  if (options.repeats < 1 || options.warmup < 0 || std::max(options.repeats, options.warmup) > most_runs) {
    throw CallError(fmt::format("the timer takes 1 to {0} repeats and 0 to {0} warm-up runs, got {1} and {2}",
                                most_runs, options.repeats, options.warmup));
  }
  runtime::Driver& driver = runtime::driver_for(device, options.stream);
  void* const stream = options.stream.handle();
  // NVIDIA's OpenCL gives the size of a nearer cache, hence the floor.
  const int64_t flush_bytes = std::max<int64_t>(2 * info_of(device).cache_bytes, int64_t{128} << 20);
  const std::shared_ptr<void> flush = options.flush_cache ? driver.allocate(flush_bytes) : nullptr;

  // Nothing waits until the end, so the host runs ahead and its own time stays out of the figures.
  for (int n = 0; n < options.warmup; ++n) {
    InterruptScope::check();
    enqueue();
  }
  std::vector<std::pair<std::shared_ptr<void>, std::shared_ptr<void>>> events(options.repeats);
  for (auto& [start, end] : events) {
    InterruptScope::check();
    if (flush) driver.clear(flush.get(), flush_bytes, stream);
    start = driver.record(stream);
    enqueue();
    end = driver.record(stream);
  }
  driver.synchronize(stream);

  std::vector<double> seconds;
  seconds.reserve(events.size());
  for (const auto& [start, end] : events) seconds.push_back(driver.seconds_between(start.get(), end.get()));
  std::ranges::sort(seconds);
  const double median = (seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2;
  return {.median = median, .fastest = seconds.front(), .slowest = seconds.back()};
}

Timing measure(const Kernel& kernel, CallArguments arguments, const TimerOptions& options) {
  kernel.call(arguments, options.stream);  // checks the arguments, and compiles and loads their variant
  const auto first =
      std::ranges::find_if(arguments, [](const CallArgument& passed) { return passed.array() != nullptr; });
  const Device device = first != arguments.end() ? first->array()->device : Device{};
  if (device.kind == kernel.device_kind()) {
    return measure(device, [&] { kernel.call(arguments, options.stream); }, options);
  }
  const runtime::Staging staging(kernel.arguments(), arguments, kernel.default_device(), options.stream);
  return measure(kernel.default_device(), [&] { kernel.call(staging.arguments(), options.stream); }, options);
}

}  // namespace lanewise
