#include <algorithm>
#include <map>
#include <numeric>

#include "codegen/analysis/queries.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/passes.h"
#include "ir/banks.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

constexpr int64_t bank_row_bytes = 128;

/// The distinct reads, or writes, of one tile in one loop body.
struct Pattern {
  const StmtNode* scope;
  bool is_store;
  double trips;
  std::vector<Access> accesses;
  int64_t count = 0;  // `accesses` has only the first few
};

class Patterns {
 public:
  explicit Patterns(const Stmt& body) { collect(body, body.get(), 1); }
  std::vector<Pattern>& of(const Buffer& tile) { return patterns_[tile]; }

 private:
  void collect(const Stmt& s, const StmtNode* scope, double trips) {
    if (const auto* loop = as<For>(s)) {
      constexpr int64_t typical_trips = 32;
      return collect(loop->body, s.get(),
                     trips * static_cast<double>(as_integer(loop->extent).value_or(typical_trips)));
    }
    const Stmts children = children_of(s);
    for (const Stmt& child : children) collect(child, scope, trips);
    if (!children.empty()) return;
    for (const Expr& read : loads_in(s)) {
      if (read->buffer->space != shared || !seen_[scope].insert(read).second) continue;
      add({read->buffer, {read->indices().begin(), read->indices().end()}, read->predicate()},
          {scope, false, trips});
    }
    match(s, [&](const auto& write) {
      if constexpr (requires { write.buffer; }) {
        if (write.buffer->space == shared)
          add({write.buffer, write.indices, write.predicate}, {scope, true, trips});
      }
    });
  }

  void add(Access access, const Pattern& fresh) {
    constexpr size_t most_sampled = 64;
    if (!std::ranges::all_of(access.indices, can_evaluate)) return;
    std::vector<Pattern>& list = patterns_[access.buffer];
    auto pattern = std::ranges::find_if(list, [&](const Pattern& other) {
      return other.scope == fresh.scope && other.is_store == fresh.is_store;
    });
    if (pattern == list.end()) pattern = list.insert(pattern, fresh);
    ++pattern->count;
    if (pattern->accesses.size() < most_sampled) pattern->accesses.push_back(std::move(access));
  }

  std::unordered_map<Buffer, std::vector<Pattern>> patterns_;
  std::unordered_map<const StmtNode*, ExprSet> seen_;
};

Storage storage_for(const Buffer& tile, Layout layout) {
  BufferNode flat = *tile;
  const int64_t size = *as_integer(layout.size);
  // So that a covering vector stays inside.
  flat.shape = {tile->space == shared ? round_up(size, widest_lanes(tile->dtype)) : size};
  flat.layout = {};
  return {make_buffer(std::move(flat)), std::move(layout)};
}

struct Cost {
  double cycles = 0;
  double instructions = 0;
  bool has_conflicts = false;
};

class CostModel {
 public:
  CostModel(const Launch& launch, const Machine& machine) : launch_(launch), machine_(machine) {}

  [[nodiscard]] int banks() const { return machine_.bank_model.banks; }

  [[nodiscard]] bool conflicts_in_any_wave(const Storage& storage,
                                           const std::vector<Pattern>& patterns) const {
    for (int first = 0; first < launch_.threads(); first += machine_.wave_size) {
      if (of(storage, patterns, first).has_conflicts) return true;
    }
    return false;
  }

  /// For the wave that starts at `first_thread`.
  [[nodiscard]] Cost of(const Storage& storage, const std::vector<Pattern>& patterns,
                        int first_thread = 0) const {
    Cost total;
    for (const Pattern& pattern : patterns) {
      struct Group {
        Chunk chunk;
        Expr predicate;
        uint32_t used = 0;
      };
      std::vector<Group> groups;
      for (const Access& access : pattern.accesses) {
        const Chunk chunk = chunk_of(storage.flat, storage.layout.offset_of(access.indices));
        auto group =
            std::ranges::find(groups, chunk.start, [](const Group& other) { return other.chunk.start; });
        if (group == groups.end()) group = groups.insert(group, {chunk, access.predicate});
        group->used |= 1U << chunk.lane;
      }
      const double weight =
          pattern.trips * static_cast<double>(pattern.count) / static_cast<double>(pattern.accesses.size());
      for (const auto& [chunk, predicate, used] : groups) {
        for (const Lanes lanes : cover(used, chunk.lanes, pattern.is_store ? 1 : chunk.lanes)) {
          const BankCost cost = of_access(first_thread, storage.flat, chunk.start + lanes.first, predicate,
                                          lanes.count, pattern.is_store);
          total.cycles += weight * (cost.cycles + 0.5);  // an instruction has a price of its own
          total.instructions += weight;
          total.has_conflicts |= cost.ways > 1;
        }
      }
    }
    return total;
  }

 private:
  [[nodiscard]] BankCost of_access(int first_thread, const Buffer& buffer, const Expr& offset,
                                   const Expr& predicate, int lanes, bool is_store) const {
    const int element = size_of(buffer->dtype);
    const auto is_thread_id = [&](const Expr& var) {
      return std::ranges::count(launch_.thread_ids, var) > 0;
    };
    Exprs conditions = conjuncts(predicate);
    std::erase_if(conditions, [&](const Expr& c) {
      return !std::ranges::all_of(free_variables(c), is_thread_id) || !can_evaluate(c);
    });
    std::vector<std::optional<int64_t>> addresses(
        std::min(machine_.wave_size, launch_.threads() - first_thread));
    for (size_t thread = 0; thread < addresses.size(); ++thread) {
      const std::function value_of = [&](const Expr& var) {
        auto rest = first_thread + static_cast<int64_t>(thread);
        for (size_t d = 0; d < 3; rest /= launch_.block[d++]) {
          if (var == launch_.thread_ids[d]) return rest % launch_.block[d];
        }
        return is_index(var) ? std::max<int64_t>(var->range.low, 0) : 0;
      };
      if (std::ranges::any_of(conditions, [&](const Expr& c) { return evaluate(c, value_of) == 0; }))
        continue;
      addresses[thread] = evaluate(offset, value_of) * element;
    }
    return bank_cost(machine_.bank_model, addresses, lanes * element, is_store);
  }

  const Launch& launch_;
  const Machine& machine_;
};

/// Dense, with `padding` more elements after each slice along `dimension`.
Layout padded_layout(const Exprs& shape, size_t dimension, int64_t padding) {
  Exprs strides(shape.size());
  Expr size = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    strides[d] = d == dimension ? size + padding : size;
    size = strides[d] * shape[d];
  }
  return Layout::strided(shape, strides);
}

Layout swizzled_layout(const Buffer& tile, int64_t chunk, int64_t slower = 1) {
  Exprs shape = tile->shape;
  const int64_t row = round_up(*as_integer(shape.back()), chunk),
                per_bank_row = bank_row_bytes / size_of(tile->dtype);
  shape.back() = row;
  const int64_t steps = std::gcd(row / chunk, std::max<int64_t>(per_bank_row / chunk, 1));
  return Layout::swizzled(shape, chunk, std::max<int64_t>(per_bank_row / row, 1) * slower, steps);
}

/// For rows shorter than the banks: chunks are permuted within each line of banks, across its rows.
Layout swizzled_lines(Layout layout, int64_t line, int64_t chunk, int64_t slower, int64_t steps) {
  const Layout lines =
      Layout::swizzled({ceil_div(*as_integer(layout.size), line), line}, chunk, slower, steps);
  layout.offset = lines.offset_of(Exprs{layout.offset / line, layout.offset % line});
  layout.size = lines.size;
  return layout;
}

/// Dense, with `padding` more elements after every `group` rows. A vector that is stored transposed spans
/// such a group, so this spreads its stores over the banks and still leaves each row aligned.
Layout padded_row_groups(const Exprs& shape, int64_t group, int64_t padding) {
  const size_t rows = shape.size() - 2;
  const int64_t groups = *as_integer(shape[rows]) / group;
  Layout layout = rows == 0 ? Layout::dense(shape) : padded_layout(shape, rows - 1, groups * padding);
  layout.offset = layout.offset + layout.coordinates[rows] / group * padding;
  layout.size = layout.size + (groups - 1) * padding;
  return layout;
}

/// In order of preference: padding keeps addresses affine, so it comes before swizzles.
std::vector<std::function<Layout()>> candidates(const Buffer& tile, int banks) {
  const Exprs& shape = tile->shape;
  const int64_t vector = widest_lanes(tile->dtype);
  std::vector<std::function<Layout()>> list;
  Expr slice = 1;
  for (size_t d = shape.size() - 1; d-- > 0;) {
    slice = slice * shape[d + 1];
    if (shape[d] == Expr(1) || slice == Expr(1)) continue;
    const int64_t to_align = floor_mod(-*as_integer(slice), vector);
    for (const int64_t padding : {to_align, to_align + vector, to_align + 2 * vector, to_align + 3 * vector,
                                  to_align + 4 * vector, to_align + 5 * vector, to_align + 6 * vector,
                                  to_align + vector / 2, to_align + vector / 4, int64_t{1}}) {
      if (padding > 0) list.emplace_back([=] { return padded_layout(shape, d, padding); });
    }
  }
  if (const int64_t rows = *as_integer(shape[shape.size() - 2]); rows > vector && rows % vector == 0) {
    for (const int64_t vectors : {1, 2, 4})
      list.emplace_back([=] { return padded_row_groups(shape, vector, vectors * vector); });
  }
  for (const int64_t slower : {1, 2, 4, 8})
    list.emplace_back([=] { return swizzled_layout(tile, vector, slower); });
  list.emplace_back([=] { return swizzled_layout(tile, 1); });
  const int64_t line = int64_t{4} * banks / size_of(tile->dtype);
  if (size_of(tile->dtype) < 4 && *as_integer(shape.back()) < line) {
    const Layout dense = Layout::dense(shape);
    for (const int64_t chunk : {vector, 2 * vector}) {
      for (const int64_t slower : {1, 2})
        list.emplace_back([=] { return swizzled_lines(dense, line, chunk, slower, line / chunk); });
    }
    // The first spreads transposed stores, and the second the reads.
    list.emplace_back(
        [=] { return swizzled_lines(swizzled_lines(dense, line, line / 4, 1, 4), line, 2 * vector, 2, 2); });
  }
  return list;
}

Storage best_storage(const Buffer& tile, const std::vector<Pattern>& patterns, const CostModel& model,
                     int64_t spare_bytes) {
  const auto [kind, elements] = tile->wanted;
  if (tile->shape.empty() || kind == LayoutChoice::Kind::plain) return storage_for(tile, tile->layout);
  if (kind == LayoutChoice::Kind::padded) return storage_for(tile, Layout::dense(tile->shape, elements));
  if (kind == LayoutChoice::Kind::swizzled) return storage_for(tile, swizzled_layout(tile, elements));
  if (kind == LayoutChoice::Kind::tma_swizzled)
    return storage_for(tile, Layout::tma_swizzled(tile->shape, tile->dtype));

  Storage best = storage_for(tile, tile->layout);
  const int64_t room = bytes_of(best.flat) + spare_bytes;
  Cost least = model.of(best, patterns);
  const double fewest_instructions = least.instructions;
  const bool rows_are_aligned =
      *as_integer(tile->shape.back()) * size_of(tile->dtype) % widest_access_bytes == 0;
  if (tile->shape.size() == 1 || (rows_are_aligned && !least.has_conflicts)) return best;
  for (const auto& candidate : candidates(tile, model.banks())) {
    const Storage storage = storage_for(tile, candidate());
    if (bytes_of(storage.flat) > room) continue;
    const Cost cost = model.of(storage, patterns);
    // Freedom from conflicts is worth a few more cycles here, which stall nothing else.
    const auto weighed = [](const Cost& of) { return of.cycles * (of.has_conflicts ? 1.15 : 1); };
    if (weighed(cost) >= weighed(least)) continue;
    best = storage;
    least = cost;
    if (!cost.has_conflicts && rows_are_aligned && cost.instructions <= fewest_instructions) break;
  }
  return best;
}

/// The cheapest storage in which no wave has a conflict, if there is one. Where rows do not divide a wave,
/// the later waves meet the banks differently from the first.
Storage without_conflicts(const Buffer& tile, Storage usual, const std::vector<Pattern>& patterns,
                          const CostModel& model, int64_t spare_bytes) {
  if (tile->shape.size() < 2 || tile->wanted.kind != LayoutChoice::Kind::automatic ||
      !model.conflicts_in_any_wave(usual, patterns))
    return usual;
  const Storage plain = storage_for(tile, tile->layout);
  std::multimap<double, Storage> hopeful;
  const auto consider = [&](const Storage& storage) {
    if (bytes_of(storage.flat) > bytes_of(plain.flat) + spare_bytes) return;
    if (const Cost cost = model.of(storage, patterns); !cost.has_conflicts)
      hopeful.emplace(cost.cycles, storage);
  };
  consider(plain);
  for (const auto& candidate : candidates(tile, model.banks())) consider(storage_for(tile, candidate()));
  for (const auto& [cycles, storage] : hopeful) {
    if (!model.conflicts_in_any_wave(storage, patterns)) return storage;
  }
  return usual;
}

/// Tiles whose layout is left open, and whose rows a Ldmatrix reads in chunks of 16 bytes.
std::unordered_set<Buffer> loaded_as_matrices(const Stmt& body) {
  std::unordered_set<Buffer> tiles;
  for_each_stmt(body, [&](const Stmt& s) {
    const auto* transfer = as<Ldmatrix>(s);
    if (transfer != nullptr && transfer->row->buffer->wanted.kind == LayoutChoice::Kind::automatic)
      tiles.insert(transfer->row->buffer);
  });
  return tiles;
}

}  // namespace

StorageMap choose_layouts(const Launch& launch, const Machine& machine) {
  Patterns patterns(launch.body);
  const CostModel model(launch, machine);
  int64_t spare_bytes = std::max<int64_t>(machine.max_shared_bytes - shared_bytes(launch), 0);
  const std::unordered_set<Buffer> matrices = loaded_as_matrices(launch.body);
  StorageMap storage;
  for (const Buffer& tile : buffers_in(launch.body)) {
    if (tile->space == local) storage[tile] = storage_for(tile, tile->layout);
    if (tile->space != shared) continue;
    if (matrices.contains(tile)) {
      storage[tile] = storage_for(tile, swizzled_layout(tile, widest_lanes(tile->dtype)));
    } else {
      storage[tile] = best_storage(tile, patterns.of(tile), model, spare_bytes);
      if (machine.costs.shuns_bank_conflicts)
        storage[tile] = without_conflicts(tile, storage[tile], patterns.of(tile), model, spare_bytes);
    }
    spare_bytes -= bytes_of(storage[tile].flat) - round_up(bytes_of(tile), widest_access_bytes);
  }
  return storage;
}

}  // namespace lanewise::codegen
