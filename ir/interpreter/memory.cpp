#include "ir/interpreter/memory.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace lanewise::ir::interpreter {
namespace {

constexpr uint32_t several_threads = ~uint32_t{0};

std::string point(int64_t number, const std::array<int64_t, 3>& extents) {
  return fmt::format("({})", fmt::join(coordinates_of(number, extents), ", "));
}

std::string element(const Place& place, int64_t offset) {
  return fmt::format("{} {}[{}]", name_of(place.buffer->space), place.buffer->name, offset);
}

int64_t cell_of(const Storage& storage, int64_t offset) {
  return storage.cells.empty() ? offset : storage.cells.at(offset);
}

Value poison(Poison::Cause cause, const Place& place, int64_t offset, uint32_t reader, uint32_t writer) {
  return {offset,
          {.cause = cause,
           .reader = static_cast<uint64_t>(reader % place.grid->block_size()),
           .place = place.number,
           .writer = writer}};
}

/// Distributed shared memory is read anywhere, but a block stores only to its own.
void check_own_block(const Place& place, int64_t offset, uint32_t thread) {
  const int64_t blocks = place.buffer->cluster_blocks, threads = place.grid->block_size();
  if (offset * blocks / (place.storage->last + 1) == thread % threads * blocks / threads) return;
  throw Fault{fmt::format("a write to {}, which another block of the cluster holds", element(place, offset))};
}

}  // namespace

std::array<int64_t, 3> coordinates_of(int64_t number, const std::array<int64_t, 3>& extents) {
  return {number % extents[0], number / extents[0] % extents[1], number / extents[0] / extents[1]};
}

std::string Grid::describe(int64_t thread) const {
  return fmt::format("block {}, thread {}", point(thread / block_size(), blocks),
                     point(thread % block_size(), threads));
}

Place& Memory::add_place(Place place) {
  place.number = places_.size();
  return places_.emplace_back(std::move(place));
}

void Memory::check(const Place& place, int64_t offset, int lanes, bool is_write) {
  const Storage& storage = *place.storage;
  const char* verb = is_write ? "write" : "read";
  const auto access = [&] {
    return lanes == 1 ? element(place, offset)
                      : fmt::format("{} elements at {}", lanes, element(place, offset));
  };
  if (offset < storage.first || offset > storage.last - (lanes - 1)) {
    throw Fault{fmt::format("out-of-bounds {} of {}: the buffer spans [{}, {})", verb, access(),
                            storage.first, storage.last + 1)};
  }
  for (int lane = 0; lane < lanes && !storage.cells.empty(); ++lane) {
    if (storage.cells.contains(offset + lane)) continue;
    throw Fault{fmt::format("out-of-bounds {} of {}: that is a gap in a strided array", verb, access())};
  }
  if (lanes == 1) return;
  const int bytes = lanes * size_of(place.buffer->dtype);
  if ((offset & (lanes - 1)) != 0 || place.buffer->alignment < bytes) {
    throw Fault{fmt::format("misaligned {}-byte {} of {}: the buffer starts on a multiple of {} bytes", bytes,
                            verb, access(), place.buffer->alignment)};
  }
}

bool Memory::is_concurrent(const Place& place, uint32_t era, uint32_t other, uint32_t thread) const {
  if (place.buffer->space != Space::shared) return era == launch_era_ && other != thread;
  if (era < block_era_ || era > era_ || other == thread) return false;
  if (era_ == block_era_ || other == several_threads) return true;
  const auto warpgroup_of = [&](int64_t id) {
    return id % place.grid->block_size() / (place.grid->threads[0] * place.grid->threads[1]);
  };
  return warpgroup_of(other) != warpgroup_of(thread) || era >= warpgroup_eras_[warpgroup_of(thread)];
}

Value Memory::read(const Place& place, int64_t offset, uint32_t thread) {
  Storage& storage = *place.storage;
  if (!storage.history.empty()) {
    const int64_t cell = cell_of(storage, offset);
    const uint32_t era = era_of(place);
    Storage::History& history = storage.history[cell];
    history.reader =
        is_concurrent(place, history.read_era, history.reader, thread) ? several_threads : thread;
    history.read_era = era;
    if (history.in_flight) return poison(Poison::in_flight, place, offset, thread, history.writer);
    if (is_concurrent(place, history.write_era, history.writer, thread)) {
      return poison(Poison::raced, place, offset, thread, history.writer);
    }
    if (!storage.contested.empty()) {
      const auto later = storage.contested.find({era, cell});
      if (later != storage.contested.end() && later->second != thread) {
        return poison(Poison::raced, place, offset, thread, later->second);
      }
    }
    if (history.write_era == 0 && !place.is_input) {
      return poison(Poison::uninitialised, place, offset, thread, 0);
    }
  }
  if (storage.data == nullptr) return storage.values[offset];
  const DType type = place.buffer->dtype;
  return Value::of(read_scalar(type, storage.data + offset * size_of(type)), type);
}

void Memory::overwrite_overlaps(const Place& place, int64_t offset, uint32_t thread) const {
  const int64_t size = size_of(place.buffer->dtype);
  for (const auto& [other, lead] : place.overlaps) {
    const int64_t other_size = size_of(other->buffer->dtype), byte = lead + offset * size;
    const int64_t last = std::min(floor_div(byte + size - 1, other_size), other->storage->last);
    for (int64_t n = std::max<int64_t>(floor_div(byte, other_size), 0); n <= last; ++n) {
      const Storage::History before = std::exchange(other->storage->history[n], {});
      if (before.in_flight || is_concurrent(place, before.read_era, before.reader, thread) ||
          is_concurrent(place, before.write_era, before.writer, thread)) {
        throw Fault{
            fmt::format("race on {}: another thread uses the same bytes as {}, with no barrier between",
                        element(place, offset), element(*other, n))};
      }
    }
  }
}

void Memory::write(const Place& place, int64_t offset, Value value, uint32_t thread) {
  if (!place.overlaps.empty()) overwrite_overlaps(place, offset, thread);
  if (place.buffer->cluster_blocks > 1) check_own_block(place, offset, thread);
  Storage& storage = *place.storage;
  const int64_t cell = cell_of(storage, offset);
  const uint32_t era = era_of(place);
  Storage::History& history = storage.history[cell];
  if (history.in_flight) {
    throw Fault{fmt::format("race on {}: it is written before the wait for the asynchronous copy of {}",
                            element(place, offset), place.grid->describe(history.writer))};
  }
  if (is_concurrent(place, history.write_era, history.writer, thread)) {
    throw Fault{fmt::format("race on {}: {} writes it too, and nothing orders the two writes",
                            element(place, offset), place.grid->describe(history.writer))};
  }
  if (is_concurrent(place, history.read_era, history.reader, thread))
    storage.contested[{history.read_era, cell}] = thread;
  history.write_era = era;
  history.writer = thread;
  history.is_atomic = false;
  if (storage.data == nullptr) {
    storage.values[offset] = value;
    return;
  }
  if (value.poisoned()) {
    throw Fault{fmt::format("the output {}[{}] gets {}", place.buffer->name, offset, explain(value))};
  }
  const DType type = place.buffer->dtype;
  write_scalar(type, value.scalar(), storage.data + offset * size_of(type));
}

Value Memory::read_atomically(const Place& place, int64_t offset, uint32_t thread) {
  Storage::History& history = place.storage->history[cell_of(*place.storage, offset)];
  const Storage::History before = history;
  if (history.is_atomic) history.writer = thread;
  const Value value = read(place, offset, thread);
  history = before;
  return value;
}

void Memory::write_atomically(const Place& place, int64_t offset, Value value, uint32_t thread) {
  Storage::History& history = place.storage->history[cell_of(*place.storage, offset)];
  if (history.is_atomic) history.writer = thread;
  write(place, offset, value, thread);
  history.is_atomic = true;
}

void Memory::begin_copy(const Place& place, int64_t offset, uint32_t thread) {
  write(place, offset, {}, thread);
  place.storage->history[offset].in_flight = true;
}

void Memory::complete_copy(const Place& place, int64_t offset, Value value, uint32_t thread) {
  place.storage->history[offset].in_flight = false;
  write(place, offset, value, thread);
}

void Memory::begin_transfer(const Place& place, int64_t offset, uint32_t thread) {
  Storage::History& history = place.storage->history[offset];
  if (history.in_flight)
    throw Fault{fmt::format("race on {}: two copies to it are in flight", element(place, offset))};
  history = {.writer = thread, .in_flight = true};
}

void Memory::complete_transfer(const Place& place, int64_t offset, Value value) {
  place.storage->history[offset] = {.write_era = ~uint32_t{0}};
  place.storage->values[offset] = value;
}

std::string Memory::explain(Value poisoned) const {
  const Poison origin = poisoned.poison;
  if (origin.cause == Poison::absent_lane) {
    return fmt::format("a value shuffled from lane {}, which the block's last wave lacks", poisoned.bits);
  }
  const Place& source = places_[origin.place];
  const std::string where = element(source, poisoned.bits);
  if (source.storage == nullptr) return fmt::format("an uninitialised value, from {}", where);
  const std::string read = fmt::format("thread {} of {} read {}", point(origin.reader, source.grid->threads),
                                       source.grid->launch, where);
  if (origin.cause == Poison::uninitialised) return fmt::format("an uninitialised value: {}", read);
  const std::string writer = source.grid->describe(origin.writer);
  if (origin.cause == Poison::in_flight) {
    return fmt::format("an undefined value: {} before the wait for the asynchronous copy of {}", read,
                       writer);
  }
  return fmt::format(
      "a value from a race: {}, which {} writes, {}", read, writer,
      source.buffer->space == Space::shared ? "with no barrier between" : "in the same launch");
}

}  // namespace lanewise::ir::interpreter
