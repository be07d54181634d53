#include "codegen/lower/matrix/distribute_tiles.h"

#include <algorithm>
#include <ranges>

#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;
using Accesses = std::vector<TileAccess>;

void add_slots(Distribution& distribution, const Distribution::Digit& digit) {
  if (digit.count > 1) distribution.slot_digits.push_back(digit);
}

/// Where a warpgroup has no instruction of its own, its waves share out the rows.
void add_waves(Distribution& distribution, const InstructionChoice& choice, int row_dimension) {
  if (choice.waves > 1)
    distribution.thread_digits.push_back({choice.waves, row_dimension, choice.rows * choice.instruction->m});
}

Distribution accumulator_distribution(const InstructionChoice& choice) {
  const MatrixShape& shape = *choice.instruction;
  const Exprs& extents = choice.mma.accumulator->buffer->shape;
  const int outer = static_cast<int>(extents.size()) - 2;
  const int m = outer + (choice.is_turned ? 1 : 0), n = outer + (choice.is_turned ? 0 : 1);
  Distribution distribution = Distribution::of(shape.c.fragment, m, n);
  add_waves(distribution, choice, m);
  add_slots(distribution, {choice.columns, n, shape.n});
  add_slots(distribution, {choice.rows, m, shape.m});
  for (int d = outer; d-- > 0;) add_slots(distribution, {*as_integer(extents[d]), d, 1});
  return distribution;
}

Accesses distributed_reads(const Exprs& loads, const Exprs& coordinates) {
  Accesses reads;
  for (const Expr& read : loads) {
    if (is_distributed(read->buffer))
      reads.push_back({read->buffer, {read->indices().begin(), read->indices().end()}, coordinates});
  }
  return reads;
}

/// A TileLoop, or one operand of an Mma.
struct User {
  const TileLoop* loop = nullptr;
  Accesses reads, writes;
  std::optional<Distribution> points;
  bool only_tends_totals = false;  // it starts them, rescales them, or combines them across threads
};

class Inference {
 public:
  Inference(const Stmt& body, const Machine& machine) : machine_(machine) {
    for_each_stmt(body, [&](const Stmt& s) {
      if (as<Store>(s) == nullptr || !is_distributed(written_by(s))) return;
      for (const Expr& read : loads_in(s)) {
        if (read->buffer != written_by(s)) feeding_registers_.insert(read->buffer);
      }
    });
    for_each_stmt(body, [&](const Stmt& s) { collect(s); });
    for (User& user : users_) user.only_tends_totals = only_tends_totals(user);
    while (settle_one_by_a_neighbour(true) || settle_one_by_a_neighbour(false) ||
           settle_one_by_its_reader()) {
    }
    for (const User& user : users_) {
      if (!user.only_tends_totals) continue;
      const TileAccess& totals = user.writes.empty() ? user.reads[0] : user.writes[0];
      // With no term to add, nothing else has given them a distribution.
      if (!result_.tiles.contains(totals.tile))
        define(totals, completed(following_a_reader(user).value_or(idle_threads(*user.loop)),
                                 totals.coordinates, totals.coordinates.size()));
      if (const auto tile = result_.tiles.find(totals.tile); tile != result_.tiles.end())
        result_.loops[user.loop] = points_that_follow(tile->second, totals);
    }
  }

  Distributions take() { return std::move(result_); }

 private:
  void collect(const Stmt& s) {
    match(
        s, [&](const Produce& produce) { produced_.insert(produce.buffers.begin(), produce.buffers.end()); },
        [&](const For& loop) {
          if (loop.kind != LoopKind::bound && loop.var->var->extent->op == Op::Const)
            result_.unrollable.insert(loop.var);
        },
        [&](const Mma& mma) { collect(mma); }, [&](const TileLoop& loop) { collect(loop); },
        [](const auto&) {});
  }

  void collect(const Mma& mma) {
    const InstructionChoice*& first = first_choice_[mma.accumulator->buffer];
    const InstructionChoice& choice = result_.instructions[&mma] =
        choose_instruction(mma, machine_, feeding_registers_.contains(mma.accumulator->buffer), first);
    first = &choice;
    result_.tiles[mma.accumulator->buffer] = accumulator_distribution(choice);
    for (const bool is_a : {true, false}) {
      if (!(is_a ? choice.instruction->a : choice.instruction->b).is_in_registers()) continue;
      User& operand = users_.emplace_back(User{.points = operand_distribution(choice, is_a)});
      add_slots(*operand.points, {choice.steps, 1, choice.instruction->k});
      operand.reads = distributed_reads(loads_in((is_a ? choice.mma.a : choice.mma.b)[0]),
                                        {is_a ? choice.mma.m : choice.mma.n, mma.k});
    }
  }

  void collect(const TileLoop& loop) {
    const Exprs coordinates = coordinates_of(loop);
    result_.unrollable.insert(loop.reduced.begin(), loop.reduced.end());
    User& user = users_.emplace_back(User{&loop, distributed_reads(loads_in(loop.body), coordinates)});
    for_each_stmt(loop.body, [&](const Stmt& s) {
      const auto* store = as<Store>(s);
      if (store != nullptr && is_distributed(store->buffer))
        user.writes.push_back({store->buffer, store->indices, coordinates});
    });
    for (const TileAccess& write : user.writes) {
      if (!produced_.contains(write.tile)) result_.totals.insert(write.tile);
    }
    if (!loop.reduced.empty() && !user.writes.empty()) summed_.insert(user.writes[0].tile);
  }

  [[nodiscard]] bool is_totals(const Buffer& tile) const { return result_.totals.contains(tile); }
  [[nodiscard]] static bool is_open(const User& user) { return !user.points && !user.only_tends_totals; }

  [[nodiscard]] bool only_tends_totals(const User& user) const {
    if (user.loop == nullptr) return false;
    if (as<AllReduce>(user.loop->body) != nullptr) return true;
    if (user.writes.empty() || !is_totals(user.writes[0].tile) || !user.loop->reduced.empty()) return false;
    const Buffer& totals = user.writes[0].tile;
    return user.reads.empty() || summed_.contains(totals) || first_choice_.contains(totals);
  }

  /// Whatever places the most points: a tile that it reads, or another loop over the same ones. Totals cannot
  /// be converted, so they win a tie.
  [[nodiscard]] std::optional<Distribution> following_a_neighbour(const User& user) const {
    const Exprs coordinates = coordinates_of(*user.loop);
    std::optional<Distribution> best;
    int64_t most = 2;
    const auto consider = [&](const Distribution& points, bool of_totals) {
      int64_t placed = 2;
      for (int n = 0; n < std::ssize(coordinates); ++n)
        placed *= points.span(n) > 1 ? coordinates[n]->range.high + 1 : 1;
      if (placed + (of_totals ? 1 : 0) <= most) return;
      most = placed + (of_totals ? 1 : 0);
      best = points;
    };
    for (const TileAccess& read : user.reads) {
      if (const auto known = result_.tiles.find(read.tile); known != result_.tiles.end())
        consider(points_that_follow(known->second, read), is_totals(read.tile));
    }
    for (const User& other : users_) {
      if (other.points && other.loop != nullptr && coordinates_of(*other.loop) == coordinates &&
          !user.loop->reduced.empty())
        consider(*other.points, false);
    }
    return best;
  }

  /// The first open loop that has one. With `of_all_points`, it must place them along every coordinate.
  bool settle_one_by_a_neighbour(bool of_all_points) {
    for (User& user : users_) {
      const std::optional<Distribution> points = is_open(user) ? following_a_neighbour(user) : std::nullopt;
      if (!points) continue;
      const Exprs coordinates = coordinates_of(*user.loop);
      bool places_all = true;
      for (int n = 0; n < std::ssize(coordinates); ++n)
        places_all &= points->span(n) > 1 || coordinates[n]->range.high == 0;
      if (of_all_points && !places_all) continue;
      settle(user, *points);
      return true;
    }
    return false;
  }

  /// The last open loop with a reader to follow, or else just the last.
  bool settle_one_by_its_reader() {
    User* last = nullptr;
    for (User& user : std::views::reverse(users_)) {
      if (!is_open(user)) continue;
      if (const auto points = following_a_reader(user)) {
        settle(user, *points);
        return true;
      }
      last = last != nullptr ? last : &user;
    }
    if (last != nullptr) settle(*last, idle_threads(*last->loop));
    return last != nullptr;
  }

  [[nodiscard]] std::optional<Distribution> following_a_reader(const User& user) const {
    for (const TileAccess& write : user.writes) {
      for (const User& reader : users_) {
        const auto read = std::ranges::find(reader.reads, write.tile, &TileAccess::tile);
        if (!reader.points || read == reader.reads.end()) continue;
        if (const auto wanted =
                tile_that_follows(*reader.points, *read, result_.unrollable, Distribution::replicated))
          return points_that_follow(*wanted, write);
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] Distribution idle_threads(const TileLoop& loop) const {
    Distribution distribution;
    for (int lanes = machine_.wave_size; lanes > 1; lanes /= 2) distribution.thread_digits.push_back({2});
    if (loop.scope == Scope::warpgroup) distribution.thread_digits.push_back({waves_per_warpgroup});
    return distribution;
  }

  void settle(User& user, const Distribution& points) {
    user.points = result_.loops[user.loop] =
        completed(points, coordinates_of(*user.loop), user.loop->parallel.size());
    for (const TileAccess& write : user.writes) define(write, *user.points);
    // The two versions of a loop, with and without its mask, must agree.
    for (User& other : users_) {
      if (is_open(other) && !other.writes.empty() && !user.writes.empty() &&
          other.writes[0].tile == user.writes[0].tile &&
          coordinates_of(*other.loop) == coordinates_of(*user.loop))
        other.points = result_.loops[other.loop] = *user.points;
    }
  }

  void define(const TileAccess& write, const Distribution& points) {
    const std::optional<Distribution> tile =
        tile_that_follows(points, write, result_.unrollable, Distribution::partial);
    // In any other tile, such threads would hold padding in the place of the element.
    const bool holds_shares = tile && std::ranges::count(tile->thread_digits, Distribution::partial,
                                                         &Distribution::Digit::dimension) > 0;
    if (tile && (!holds_shares || is_totals(write.tile))) {
      result_.tiles[write.tile] = *tile;
    } else {
      result_.undistributable.push_back(write.tile);
    }
  }

  const Machine& machine_;
  Distributions result_;
  std::vector<User> users_;  // in program order
  std::unordered_set<Buffer> feeding_registers_;
  std::unordered_map<Buffer, const InstructionChoice*> first_choice_;  // for each accumulator
  std::unordered_set<Buffer> summed_;    // the totals of loops that share out a reduction
  std::unordered_set<Buffer> produced_;  // all tiles but the totals
};

}  // namespace

Distribution operand_distribution(const InstructionChoice& choice, bool is_a) {
  const MatrixShape& shape = *choice.instruction;
  Distribution distribution = Distribution::of((is_a ? shape.a : shape.b).fragment, 0, 1);
  add_waves(distribution, choice, is_a ? 0 : Distribution::replicated);
  add_slots(distribution, is_a ? Distribution::Digit{choice.rows, 0, shape.m}
                               : Distribution::Digit{choice.columns, 0, shape.n});
  return distribution;
}

Distributions distribute_tiles(const Stmt& body, const Machine& machine) {
  return Inference(body, machine).take();
}

}  // namespace lanewise::codegen
