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
  bool only_tends_totals = false;  // it starts them, or combines them across threads
};

class Inference {
 public:
  Inference(const Stmt& body, const Machine& machine) : machine_(machine) {
    for_each_stmt(body, [&](const Stmt& s) {
      if (as<Store>(s) == nullptr || !is_distributed(written_by(s))) return;
      for (const Expr& read : loads_in(s)) feeding_registers_.insert(read->buffer);
    });
    for_each_stmt(body, [&](const Stmt& s) { collect(s); });
    for (User& user : users_) {
      if (user.points || user.only_tends_totals) continue;
      if (const auto points = following_a_tile(user)) settle(user, *points);
    }
    for (User& user : std::views::reverse(users_)) {
      if (!user.points && !user.only_tends_totals) settle(user, following_a_reader(user));
    }
    for (const User& user : users_) {
      if (!user.only_tends_totals) continue;
      const TileAccess& totals = user.writes.empty() ? user.reads[0] : user.writes[0];
      // With no term to add, nothing else has given them a distribution.
      if (!result_.tiles.contains(totals.tile))
        define(totals, completed(following_a_reader(user), totals.coordinates, totals.coordinates.size()));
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
    const InstructionChoice& choice = result_.instructions[&mma] =
        choose_instruction(mma, machine_, feeding_registers_.contains(mma.accumulator->buffer));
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
    const bool starts_totals =
        !user.writes.empty() && is_totals(user.writes[0].tile) && user.reads.empty() && loop.reduced.empty();
    user.only_tends_totals = starts_totals || as<AllReduce>(loop.body) != nullptr;
  }

  [[nodiscard]] bool is_totals(const Buffer& tile) const { return result_.totals.contains(tile); }

  /// Totals cannot be converted, so they come first. Then comes the tile that places the most points.
  [[nodiscard]] std::optional<Distribution> following_a_tile(const User& user) const {
    std::optional<Distribution> best;
    int64_t most = 1;
    for (const TileAccess& read : user.reads) {
      const auto known = result_.tiles.find(read.tile);
      if (known == result_.tiles.end()) continue;
      Distribution points = points_that_follow(known->second, read);
      if (is_totals(read.tile)) return points;
      int64_t placed = 1;
      for (int n = 0; n < std::ssize(read.coordinates); ++n)
        placed *= points.span(n) > 1 ? read.coordinates[n]->range.high + 1 : 1;
      if (placed <= most) continue;
      most = placed;
      best = std::move(points);
    }
    return best;
  }

  [[nodiscard]] Distribution following_a_reader(const User& user) const {
    for (const TileAccess& write : user.writes) {
      for (const User& reader : users_) {
        const auto read = std::ranges::find(reader.reads, write.tile, &TileAccess::tile);
        if (!reader.points || read == reader.reads.end()) continue;
        if (const auto wanted =
                tile_that_follows(*reader.points, *read, result_.unrollable, Distribution::replicated))
          return points_that_follow(*wanted, write);
      }
    }
    return idle_threads(*user.loop);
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
