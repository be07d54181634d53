#include "codegen/lower/join_launches.h"

#include <algorithm>
#include <unordered_set>

#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// A few launches overlap well enough by themselves, and read better in a profile.
constexpr size_t fewest_joined = 4, most_joined = 64;
/// Every driver passes so many as cheaply as a few.
constexpr int64_t most_parameter_bytes = 4096;

int64_t blocks_of(const Launch& launch) { return as_integer(launch.grid[0]).value_or(0); }

/// Its threads never meet, so more of them may run beside it. With no loop, it needs few registers.
bool is_plain(const Launch& launch) {
  bool is_straight = true;
  for_each_stmt(launch.body, [&](const Stmt& s) {
    is_straight &=
        as<Block>(s) != nullptr || as<If>(s) != nullptr || as<Let>(s) != nullptr || as<Store>(s) != nullptr;
  });
  return is_straight && blocks_of(launch) > 0 && launch.grid[1] == Expr(1) && launch.grid[2] == Expr(1) &&
         launch.threads() == launch.block[0] && launch.cluster == 1 && !launch.step.defined() &&
         launch.only_copies < 0 && launch.index_bits == 32 && shared_bytes(launch) == 0;
}

/// Launches that may run side by side.
class Group {
 public:
  Group(const Program& program, const Machine& machine) : machine_(machine) {
    for (size_t n = 0; n < program.bindings.size(); ++n) {
      const int input = program.signature.arguments[n].in_place_of;
      if (input >= 0) same_memory_[program.bindings[n].buffer] = program.bindings[input].buffer;
    }
  }

  [[nodiscard]] bool accepts(const Launch& launch) const {
    const auto conflicts = [&](const Buffer& buffer) {
      return (writes_to(launch.body, buffer) ? used_ : written_).contains(memory_of(buffer));
    };
    const int64_t parameters = std::ssize(buffers_) + std::ssize(parameters_) + std::ssize(launch.buffers) +
                               std::ssize(launch.parameters);
    return members_.size() < most_joined && blocks_ + blocks_of(launch) <= machine_.max_grid[0] &&
           8 * parameters <= std::min<int64_t>(most_parameter_bytes, machine_.max_parameter_bytes) &&
           std::ranges::none_of(launch.buffers, conflicts);
  }

  void add(Launch launch) {
    for (const Buffer& buffer : launch.buffers) {
      if (std::ranges::count(buffers_, buffer) == 0) buffers_.push_back(buffer);
      used_.insert(memory_of(buffer));
      if (writes_to(launch.body, buffer)) written_.insert(memory_of(buffer));
    }
    for (const Parameter& parameter : launch.parameters) {
      if (std::ranges::count(parameters_, parameter.var, &Parameter::var) == 0)
        parameters_.push_back(parameter);
    }
    blocks_ += blocks_of(launch);
    members_.push_back(std::move(launch));
  }

  /// Leaves it empty.
  void move_to(std::vector<Launch>& launches) {
    if (members_.size() >= fewest_joined) members_ = {joined()};
    std::ranges::move(members_, std::back_inserter(launches));
    members_.clear();
    buffers_.clear();
    parameters_.clear();
    used_.clear();
    written_.clear();
    blocks_ = 0;
  }

 private:
  [[nodiscard]] Buffer memory_of(const Buffer& buffer) const {
    return same_memory_.contains(buffer) ? same_memory_.at(buffer) : buffer;
  }

  [[nodiscard]] Launch joined() const {
    Launch all = {.name = members_[0].name + "_and_more",
                  .buffers = buffers_,
                  .parameters = parameters_,
                  .grid = {blocks_, 1, 1},
                  .parts = members_};
    for (const Launch& member : members_) {
      all.block[0] = std::max(all.block[0], member.block[0]);
      std::ranges::copy(member.fall_backs, std::back_inserter(all.fall_backs));
      std::ranges::copy(member.narrowings, std::back_inserter(all.narrowings));
      std::ranges::copy(member.recomputations, std::back_inserter(all.recomputations));
    }
    for (int d = 0; d < 3; ++d) {
      all.block_ids[d] = loop_variable(std::string("block_") + "xyz"[d], all.grid[d]);
      all.thread_ids[d] = loop_variable(std::string("thread_") + "xyz"[d], all.block[d]);
    }
    all.body = search(all, members_, 0);
    return all;
  }

  /// A binary search for the member whose block this is. The first has those from `first` on.
  static Stmt search(const Launch& all, std::span<const Launch> members, int64_t first) {
    const Expr &block_id = all.block_ids[0], &thread_id = all.thread_ids[0];
    if (members.size() == 1) {
      const Launch& only = members[0];
      // Its own ids keep their ranges, which its body relies on.
      return branch(lt(thread_id, only.block[0]),
                    block({make(Let{only.block_ids[0], block_id - first}),
                           make(Let{only.thread_ids[0], thread_id}), only.body}));
    }
    const auto earlier = members.first(members.size() / 2);
    int64_t middle = first;
    for (const Launch& member : earlier) middle += blocks_of(member);
    return branch(lt(block_id, middle), search(all, earlier, first),
                  search(all, members.subspan(earlier.size()), middle));
  }

  const Machine& machine_;
  std::unordered_map<Buffer, Buffer> same_memory_;
  std::vector<Launch> members_;
  std::vector<Buffer> buffers_;
  std::vector<Parameter> parameters_;
  std::unordered_set<Buffer> used_, written_;
  int64_t blocks_ = 0;
};

}  // namespace

void join_launches(Program& program, const Machine& machine) {
  if (program.launches.size() < fewest_joined || !program.loops.empty()) return;
  const std::unordered_set<Buffer> workspace(program.workspace.begin(), program.workspace.end());
  std::vector<Launch> launches;
  Group group(program, machine);
  for (Launch& launch : program.launches) {
    // Joining those that fill workspace would have more of it alive at once.
    const bool may_join = is_plain(launch) && std::ranges::none_of(launch.buffers, [&](const Buffer& buffer) {
                            return workspace.contains(buffer) && writes_to(launch.body, buffer);
                          });
    if (!may_join || !group.accepts(launch)) group.move_to(launches);
    may_join ? group.add(std::move(launch)) : launches.push_back(std::move(launch));
  }
  group.move_to(launches);
  program.launches = std::move(launches);
}

}  // namespace lanewise::codegen
