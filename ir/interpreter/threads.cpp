#include "ir/interpreter/threads.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "ir/interpreter/executor.h"
#include "ir/interpreter/matrix_unit.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/interrupt.h"

namespace lanewise::ir::interpreter {
namespace {

int64_t source_lane(ShuffleMode mode, int64_t lane, int64_t operand, int wave_size) {
  const int64_t source = mode == ShuffleMode::index ? floor_mod(operand, wave_size) : lane ^ operand;
  return source >= 0 && source < wave_size ? source : lane;
}

class Runner {
 public:
  Runner(const Dispatch& dispatch, Memory& memory)
      : dispatch_(dispatch), code_(dispatch.code), memory_(memory), threads_(dispatch.grid.block_size()) {
    std::vector<Value> frame = code_.frame;
    for (size_t n = 0; n < dispatch.parameters.size(); ++n) {
      frame[code_.inputs.at(dispatch.launch.parameters[n].var)] = dispatch.parameters[n];
    }
    for (const Place* place : dispatch.places) {
      if (place->buffer->space != Space::local) continue;
      for (int64_t n = 0; n < *as_integer(place->buffer->shape[0]); ++n) {
        frame[code_.locals.at(place->buffer) + n] = {
            n, {.cause = Poison::uninitialised, .place = place->number}};
      }
    }
    fresh_registers_.assign(frame.begin(), frame.begin() + code_.registers);
    // Threads that never pause can take turns with one frame.
    const bool pauses = std::ranges::any_of(code_.instructions, [](const Instruction& instruction) {
      return instruction.opcode >= Opcode::barrier && instruction.opcode != Opcode::finish;
    });
    for (size_t n = 0; n < (pauses ? threads_.size() : 1); ++n) {
      frames_.insert(frames_.end(), frame.begin(), frame.end());
    }
    for (size_t n = 0; n < threads_.size(); ++n) {
      threads_[n].frame = frames_.data() + (pauses ? n * frame.size() : 0);
    }
    for (int axis = 0; axis < 3; ++axis) {
      const auto slot = [&](const Expr& id) { return id.defined() ? code_.inputs.at(id) : -1; };
      id_slots_[axis] = slot(dispatch.launch.block_ids[axis]);
      id_slots_[3 + axis] = slot(dispatch.launch.thread_ids[axis]);
    }
  }

  void run_block(int64_t block) {
    for (const Place* place : dispatch_.places) {
      if (place->buffer->space != Space::shared) continue;
      std::ranges::fill(place->storage->history, Storage::History{});
    }
    block_ = coordinates_of(block, dispatch_.grid.blocks);
    for (size_t n = 0; n < threads_.size(); ++n) {
      threads_[n] = {.id = static_cast<uint32_t>(block * threads_.size() + n), .frame = threads_[n].frame};
    }
    tma_.emplace(dispatch_, memory_);
    matrix_unit_.emplace(dispatch_, memory_, *tma_, fresh_registers_);
    do {
      memory_.begin_era();
      // Waves that wait for mbarriers take turns until none gets further.
      for (int64_t before = -1; std::exchange(before, progress()) != progress();) {
        for (size_t first = 0; first < threads_.size(); first += dispatch_.wave_size) {
          run_wave(std::span(threads_).subspan(
              first, std::min<size_t>(dispatch_.wave_size, threads_.size() - first)));
        }
        if (finding_) throw SimulationError(*finding_);
        pass_warpgroup_meetings();
      }
    } while (pass_barrier());
  }

 private:
  [[nodiscard]] int64_t progress() const { return tma_->events() + matrix_unit_->events() + turns_; }

  /// A thread that faults is stopped, but the rest finish the era: one of them may show the fault to be a
  /// race.
  void run_wave(std::span<Thread> wave) {
    const auto attempt = [&](const Thread& thread, const auto& action) {
      try {
        action();
      } catch (const Fault& fault) {
        if (!finding_) finding_ = describe(thread, fault.what);
      }
    };
    for (;;) {
      InterruptScope::check();
      if (wave[0].position > 0 && stop_of(wave[0]).opcode == Opcode::matrix_unit) {
        std::vector<Value*> frames;
        for (const Thread& thread : wave) frames.push_back(thread.frame);
        attempt(wave[0], [&] { matrix_unit_->run(stop_of(wave[0]), frames, wave[0].id); });
      }
      for (Thread& thread : wave) {
        if (thread.position == 0) start(thread);
        if (!thread.is_parked) attempt(thread, [&] { run_until_pause(thread, dispatch_, memory_, *tma_); });
      }
      if (finding_) return;
      if (meet(wave, Opcode::shuffle)) {
        exchange(wave);
      } else if (!meet(wave, Opcode::matrix_unit)) {
        return;
      } else if (as<WgmmaSync>(statement_of(wave[0])) != nullptr) {
        ++turns_;  // for the others, which may overwrite what the instructions have yet to read
        return;
      }
    }
  }

  void count_votes(std::span<Thread> group) const {
    const Instruction& in = stop_of(group[0]);
    Value outcome = {0};
    for (const Thread& thread : group) {
      const Value& own = thread.frame[in.a];
      if (!outcome.poisoned() && (own.poisoned() || own.bits != 0)) outcome = own;
    }
    for (Thread& thread : group) thread.frame[in.result] = outcome;
  }

  /// Lets each warpgroup go on whose threads are all at a vote, or at a barrier of their own.
  void pass_warpgroup_meetings() {
    const size_t size = static_cast<size_t>(waves_per_warpgroup) * dispatch_.wave_size;
    for (size_t first = 0; first + size <= threads_.size(); first += size) {
      const std::span<Thread> group = std::span(threads_).subspan(first, size);
      if (!std::ranges::all_of(group, &Thread::is_parked) || !meet(group, Opcode::vote)) continue;
      as<Barrier>(statement_of(group[0])) != nullptr ? memory_.begin_warpgroup_era(first / size)
                                                     : count_votes(group);
      for (Thread& thread : group) thread.is_parked = false;
      ++turns_;
    }
  }

  /// Lets the threads of a barrier go on. False if all have ended.
  bool pass_barrier() {
    std::span<Thread> group = threads_;
    const auto* barrier =
        stop_of(group[0]).opcode == Opcode::barrier ? as<Barrier>(statement_of(group[0])) : nullptr;
    if (barrier != nullptr && barrier->threads > 0) group = group.first(barrier->threads);
    for (const Thread& thread : group) {
      if (!thread.is_parked) throw SimulationError(describe(thread, "deadlock: an mbarrier never comes"));
    }
    if (!meet(group, Opcode::barrier)) return false;
    for (Thread& thread : group) thread.is_parked = false;
    return true;
  }

  [[nodiscard]] const Stmt& statement_of(const Thread& thread) const {
    return code_.source_of(stop_of(thread)).statement;
  }

  void start(const Thread& thread) const {
    std::ranges::copy(fresh_registers_, thread.frame);
    const auto own = coordinates_of(&thread - threads_.data(), dispatch_.grid.threads);
    for (int n = 0; n < 6; ++n) {
      if (id_slots_[n] >= 0) thread.frame[id_slots_[n]] = {n < 3 ? block_[n] : own[n - 3]};
    }
  }

  /// The instruction that a thread paused or faulted at.
  [[nodiscard]] const Instruction& stop_of(const Thread& thread) const {
    return code_.instructions[thread.position - 1];
  }

  [[nodiscard]] std::string describe(const Thread& thread, std::string_view what) const {
    constexpr size_t longest_quote = 200;
    std::string statement = to_string(statement_of(thread));
    statement.resize(std::min({statement.size(), statement.find('\n'), longest_quote}));
    return fmt::format("{}\n  in {}, {}\n  at {}", what, dispatch_.grid.launch,
                       dispatch_.grid.describe(thread.id), statement);
  }

  /// Whether the threads are at a barrier or a shuffle, which must then be the same one for all of them.
  [[nodiscard]] bool meet(std::span<const Thread> group, Opcode opcode) const {
    const auto waiting =
        std::ranges::find_if(group, [&](const Thread& thread) { return stop_of(thread).opcode == opcode; });
    if (waiting == group.end()) return false;
    for (const Thread& other : group) {
      if (other.position == waiting->position) continue;
      const Opcode stop = stop_of(other).opcode;
      throw SimulationError(describe(*waiting, fmt::format("divergent {}: {} {}",
                                                           opcode == Opcode::barrier   ? "barrier"
                                                           : opcode == Opcode::shuffle ? "shuffle"
                                                           : opcode == Opcode::vote    ? "vote"
                                                                                       : "matrix instruction",
                                                           dispatch_.grid.describe(other.id),
                                                           stop == Opcode::finish ? "ends without reaching it"
                                                           : stop == opcode ? "waits at another one"
                                                                            : "waits at a barrier instead")));
    }
    return true;
  }

  void exchange(std::span<Thread> wave) const {
    const Instruction& in = stop_of(wave[0]);
    const ShuffleMode mode = as<Shuffle>(statement_of(wave[0]))->mode;
    for (int64_t lane = 0; lane < std::ssize(wave); ++lane) {
      const Value operand = wave[lane].frame[in.b];
      const int64_t source = source_lane(mode, lane, operand.bits, dispatch_.wave_size);
      wave[lane].frame[in.result] = operand.poisoned() ? operand
                                    : source < std::ssize(wave)
                                        ? wave[source].frame[in.a]
                                        : Value{source, {.cause = Poison::absent_lane}};
    }
  }

  const Dispatch& dispatch_;
  const Code& code_;
  Memory& memory_;
  std::vector<Thread> threads_;
  std::vector<Value> frames_, fresh_registers_;
  std::array<Slot, 6> id_slots_{};
  std::array<int64_t, 3> block_{};
  std::optional<std::string> finding_;
  std::optional<TmaUnit> tma_;
  std::optional<MatrixUnit> matrix_unit_;
  int64_t turns_ = 0;
};

}  // namespace

void run_threads(const Dispatch& dispatch, Memory& memory) {
  int64_t blocks = 1;
  for (const int64_t extent : dispatch.grid.blocks) {
    if (extent > std::numeric_limits<int32_t>::max() / dispatch.grid.block_size() / blocks) {
      throw SimulationError(
          fmt::format("{} has 2^31 threads or more: simulate a smaller problem", dispatch.grid.launch));
    }
    blocks *= extent;
  }
  memory.begin_launch();
  Runner runner(dispatch, memory);
  for (int64_t block = 0; block < blocks; ++block) runner.run_block(block);
}

}  // namespace lanewise::ir::interpreter
