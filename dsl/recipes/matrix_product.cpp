// Products that matrix instructions can do: tiles of both operands go through a ring in shared memory, and
// each wave or warpgroup keeps a tile of sums.
#include <algorithm>
#include <numeric>

#include "dsl/recipes/matrix_tilings.h"
#include "ir/affine.h"
#include "ir/bounds.h"
#include "ir/nest/choose_instruction.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

using Path = ProductOperand::Path;

/// An operand's tensor, and the order of its shared tile.
struct Tile {
  Tensor tensor;
  std::vector<int> order;
};

class MatrixProduct {
 public:
  MatrixProduct(const MatrixProblem& problem, const MatrixTiling& tiling)
      : problem_(problem),
        tiling_(tiling),
        rows_(problem.tile_of(form_.rows, tiling.height())),
        columns_(problem.tile_of(form_.columns, tiling.width())) {}

  void apply() {
    // Fused with others, a loop whose length differs between tiles would run to its longest.
    std::vector<Loop> uneven, even;
    for (const size_t axis : form_.fuses_reduction ? root_.reduced : without(root_.reduced, {form_.depth}))
      (form_.fuses_reduction || ir::only_of_sizes(root_.stage.axes[axis].extent) ? even : uneven)
          .push_back(root_.loop(axis));
    std::vector<Loop> steps = form_.fuses_reduction ? std::vector<Loop>{} : root_.loops({form_.depth});
    if (root_.reduced.size() > 1) s_.reorder(uneven + even + steps);
    if (!even.empty()) steps.insert(steps.begin(), recipe_.join(even));
    const std::vector<Loop> reduction = uneven + steps;
    std::vector<Tile> tiles;
    for (const ProductOperand& operand : form_.operands) {
      const Tile tile = operand.path == Path::reindexed ? reindex(operand, reduction)
                                                        : Tile{operand.tensor, order_of(operand)};
      if (std::ranges::count(tiles, tile.tensor, &Tile::tensor) > 0) continue;
      store_if_reused(tiles.emplace_back(tile), operand);
    }

    const int64_t depth = choose_depth();
    const MatrixLoops rows = split_among_waves(recipe_, rows_, tiling_.down);
    MatrixLoops columns = split_among_waves(recipe_, columns_, tiling_.across);
    const auto [step, terms] = s_.split(reduction.back(), depth);
    // Tiles whose results interleave run together, so that their stores meet in the cache.
    std::vector<Loop> outer;
    int64_t phases = 1;
    for (const size_t axis : without(without(root_.spatial, rows_.axes), columns_.axes)) {
      const bool interleaves =
          root_.is_along_result(axis) && root_.stride_in_result(columns_.axes.back()) > 1;
      (interleaves ? columns.blocks : outer).push_back(root_.loop(axis));
      phases *= interleaves ? root_.extent(axis) : 1;
    }
    steps.back() = step;
    s_.reorder(outer + rows.blocks + columns.blocks + rows.waves + columns.waves + uneven + steps +
               rows.inside + columns.inside + std::vector{terms});
    const Loop row_block = recipe_.join(rows.blocks), column_block = recipe_.join(columns.blocks);
    const Loop tile = s_.fuse(outer + in_patches(row_block, column_block, phases)),
               loop = recipe_.join(steps);
    s_.bind_thread(tile, block_x);
    s_.bind_thread(s_.fuse(rows.waves + columns.waves), in_warpgroups_ ? warpgroup : warp);
    s_.tensorize(rows.inside[0], {form_.type == f32 ? recipe_.precision : Precision::exact});
    for (const Tile& operand : tiles) s_.cache_shared(operand.tensor, loop, {.order = operand.order});

    const int64_t epilogue = epilogue_bytes();
    s_.pipeline(loop, choose_buffers(root_.points(root_.reduced) / depth, epilogue));
    if (!in_warpgroups_) return;
    recipe_.require_windows(type_, root_.tensor);
    if (epilogue > 0) recipe_.attempt([&] { s_.cache_write(root_.tensor, tile, {shared}); });
    const bool pairs = tiling_.down > 1 && rows_.count % 2 == 0 && rows_.count >= 8;
    s_.persistent(tile, {static_cast<int>(recipe_.choose("cluster", {pairs ? 2 : 1, pairs ? 1 : 2}))});
  }

 private:
  [[nodiscard]] const ir::Expr& var(size_t axis) const { return root_.stage.axes[axis].var; }
  [[nodiscard]] const SideTile& side_of(const ProductOperand& operand) const {
    return operand.has_rows ? rows_ : columns_;
  }

  /// Whether the reduction may run across the rows of a tile, which then run along this axis.
  [[nodiscard]] bool may_transpose(const ProductOperand& operand, const ir::Expr& last_index) const {
    const bool reads_any_order = (size_of(type_) >= 4 && !in_warpgroups_) || operand.path == Path::unpacked;
    const Axes& side = side_of(operand).axes;
    // A window along the rows of a tensor is never aligned.
    const ir::Expr start = last_index - var(side.back());
    return (reads_any_order ||
            (size_of(form_.type == f32 ? type_ : form_.type) == 2 && machine_.has_ldmatrix)) &&
           side.size() == 1 && ir::uses(last_index, var(side.back())) &&
           (operand.path == Path::unpacked || start->congruence.divisor() % (16 / size_of(type_)) == 0);
  }

  /// Where no instruction transposes an operand as it reads it, the fill does.
  [[nodiscard]] std::vector<int> order_of(const ProductOperand& operand) const {
    if (may_transpose(operand, operand.indices.back())) return {};
    return order_with_last(operand.tensor,
                           [&](size_t d) { return ir::uses(operand.indices[d], var(form_.depth)); });
  }

  [[nodiscard]] int64_t uses_of(const ProductOperand& operand) const {
    return root_.points(without(root_.spatial, operand.axes));
  }

  [[nodiscard]] bool is_modest(int64_t elements, int64_t source) const {
    return elements <= 3 * std::max(source, typical_elements(s_, root_.tensor.buffer()));
  }

  /// Threads would gather it an element at a time, for each tile.
  [[nodiscard]] bool is_better_stored_transposed(const ProductOperand& operand) const {
    const ir::Expr& along = var(side_of(operand).axes.back());
    return operand.path == Path::reindexed && in_warpgroups_ && ir::uses(operand.indices.back(), along) &&
           uses_of(operand) >= 256 &&
           is_modest(root_.points(operand.axes), typical_elements(s_, operand.tensor.buffer()));
  }

  /// The new tensor's rows run as the old one's do, so that threads which compute it read neighbours.
  [[nodiscard]] Tile reindex(const ProductOperand& operand, const std::vector<Loop>& reduction) const {
    const Axes& side = operand.has_rows ? form_.rows : form_.columns;
    Axes spatial = without(without(operand.axes, root_.reduced), side);
    spatial.insert(spatial.end(), side.begin(), side.end());
    const size_t last = side_of(operand).axes.back();
    if (!ir::uses(operand.indices.back(), var(last)) || is_better_stored_transposed(operand))
      return {s_.reindex(operand.tensor, root_.loops(spatial) + reduction)};
    const Axes others = without(spatial, {last});
    const Tensor tensor = s_.reindex(operand.tensor, root_.loops(others) + reduction + root_.loops({last}));
    if (may_transpose(operand, var(last))) return {tensor};
    return {tensor,
            order_with_last(tensor, [&](size_t d) { return d + 1 == others.size() + reduction.size(); })};
  }

  /// Threads would compute a formula again for each tile, and far more slowly than a stored one is copied.
  void store_if_reused(const Tile& tile, const ProductOperand& operand) const {
    const ir::Stage* stage = ir::producer_of(s_.plan(), tile.tensor.buffer());
    if (stage == nullptr || !is_movable(s_, *stage) || !ir::is_elementwise(*stage)) return;
    int64_t source = 1;
    for (const ir::Expr& read : ir::loads_in(*stage))
      source = std::max(source, typical_elements(s_, read->buffer));
    const int64_t elements = typical_elements(s_, tile.tensor.buffer()), uses = uses_of(operand);
    const bool may_store = is_modest(elements, source);
    // Pieces and rounded factors are stored anyway.
    const bool is_converted = form_.type == f32 && (problem_.splits || in_warpgroups_);
    if (is_converted && !may_store)
      throw ScheduleError("its converted operands would take too much workspace");
    if (is_converted && !problem_.splits && elements > 2 * source && uses < 256)
      throw ScheduleError("storing the windows of its operand would take longer than the product");
    // A box in another order is computed straight into the copy that TMA needs anyway.
    const double products =
        real(root_.points(root_.spatial)) * real(root_.points(root_.reduced)) / real(elements);
    const bool is_reused = tile.order.empty()
                               ? products >= 512
                               : operand.path != Path::reindexed && products >= (in_warpgroups_ ? 256 : 512);
    const bool pays = is_better_stored_transposed(operand) || (may_store && is_reused);
    if (!is_converted && recipe_.choose(operand.has_rows ? "store_rows" : "store_columns",
                                        {pays ? 1 : 0, may_store && !pays ? 1 : 0}) == 0)
      return;
    s_.compute_root(tile.tensor);
    recipe_.schedule_added(tile.tensor);
  }

  [[nodiscard]] int64_t choose_depth() const {
    const int64_t bytes = size_of(form_.type == f32 ? type_ : form_.type);
    const int64_t terms = form_.fuses_reduction ? root_.points(root_.reduced) : root_.extent(form_.depth);
    int64_t usual = ((in_warpgroups_ && !problem_.splits) || bytes >= 4 ? 128 : 64) / bytes;
    if (form_.unpacks(true) || form_.unpacks(false)) usual *= 2;
    usual = std::max(usual, problem_.instruction_bytes() / size_of(type_));
    while (usual * bytes > 32 && terms > usual &&
           ir::round_up(terms, usual) > ir::round_up(terms, usual / 2) * 9 / 8)
      usual /= 2;
    const int64_t most = form_.scaled_terms > 0 ? form_.scaled_terms : 4 * usual;
    if (form_.scaled_terms > 0) usual = most;
    return power_of_two(terms, 32 / bytes,
                        std::min(recipe_.choose("depth", {usual, usual * 2, usual / 2}), most));
  }

  /// Chiplets take blocks in turn. Each gets a patch of the result, so that its cache holds few operands.
  [[nodiscard]] std::vector<Loop> in_patches(const Loop& row_block, const Loop& column_block,
                                             int64_t phases) const {
    if (machine_.chiplets == 1 || !root_.is_known(root_.spatial)) return {row_block, column_block};
    const int64_t most_down = rows_.count > columns_.count ? 4 : 2;
    const int64_t across = std::gcd(columns_.count, machine_.chiplets / std::gcd(rows_.count, most_down)),
                  down = machine_.chiplets / across;
    if (rows_.count % down != 0) return {row_block, column_block};
    const auto [patch_row, row] = s_.split(row_block, rows_.count / down);
    const auto [patch_column, column] = s_.split(column_block, columns_.count / across * phases);
    s_.reorder(std::vector{row, column, patch_row, patch_column});
    return {row, column, patch_row, patch_column};
  }

  /// Results leave through shared memory where a thread's own would fill less than a sector.
  [[nodiscard]] int64_t epilogue_bytes() const {
    const ir::Result& result = root_.stage.results[0];
    const bool is_narrow =
        size_of(result.buffer->dtype) < 4 || aligned_lanes(result.buffer->shape.back(), 2) < 2;
    const auto is_in_a_row = [&](size_t axis) {
      return std::ranges::any_of(result.indices, [&](const ir::Expr& index) {
        return ir::Affine(index).coefficient_of(var(axis)) == 1;
      });
    };
    const bool may_stage = root_.stage.results.size() == 1 && root_.is_along_result(columns_.axes.back()) &&
                           std::ranges::all_of(rows_.axes, is_in_a_row) &&
                           std::ranges::all_of(columns_.axes, is_in_a_row);
    const int64_t bytes = tiling_.height() * tiling_.width() * size_of(result.buffer->dtype);
    if (!in_warpgroups_ || !may_stage) return 0;
    // Lowering sends a larger tile out in subtiles, if its rows are long.
    return recipe_.choose("gather", {is_narrow ? 1 : 0, is_narrow ? 0 : 1}) *
           (columns_.axes.size() > 1 ? bytes : std::min<int64_t>(bytes, 32 << 10));
  }

  [[nodiscard]] int choose_buffers(int64_t trips, int64_t epilogue) const {
    const int64_t ring = recipe_.tile_bytes(shared) * (problem_.splits ? 3 : 2) / 2;
    const int64_t fit = in_warpgroups_ ? (machine_.max_shared_bytes - epilogue - 2048) / ring
                                       // Two swizzled tiles are better than one padded one.
                                       : std::max(machine_.max_shared_bytes / (ring * 9 / 8),
                                                  std::min<int64_t>(machine_.max_shared_bytes / ring, 2));
    require_room(ring, fit * ring);
    std::vector<int64_t> buffers = {in_warpgroups_            ? std::clamp<int64_t>(trips, 3, 8)
                                    : machine_.has_async_copy ? 3
                                                              : 2,
                                    2, 3, 4, 6};
    for (int64_t& count : buffers) count = std::min(count, fit);
    return static_cast<int>(recipe_.choose("buffers", buffers));
  }

  const MatrixProblem& problem_;
  const Recipe& recipe_ = problem_.recipe;
  const MatrixForm& form_ = problem_.form;
  Schedule& s_ = recipe_.s;
  const Structure& root_ = recipe_.root;
  const Machine& machine_ = recipe_.machine;
  DType type_ = problem_.type;
  bool in_warpgroups_ = problem_.in_warpgroups;
  MatrixTiling tiling_;
  SideTile rows_, columns_;
};

bool schedule_on(const MatrixProblem& problem) {
  const Recipe& recipe = problem.recipe;
  const std::vector<MatrixTiling> tilings = problem.best_tilings();
  return !tilings.empty() && recipe.attempt([&] {
    const MatrixTiling tiling =
        recipe.choose_by_code(problem.in_warpgroups ? "warpgroups" : "waves", tilings);
    if (tiling.split_k == 1) return MatrixProduct(problem, tiling).apply();
    const MatrixForm& form = problem.form;
    const int64_t run = std::max<int64_t>(
        form.scaled_terms, (form.unpacks(true) || form.unpacks(false) ? 256 : 128) / size_of(problem.type));
    recipe.factor_reduction(recipe.root.loop(form.depth), tiling.split_k, run);
  });
}

}  // namespace

bool schedule_matrix_product(const Recipe& recipe) {
  const Structure& root = recipe.root;
  const Machine& machine = recipe.machine;
  const std::optional<MatrixForm> form = as_matrix_product(recipe.s, root, machine, recipe.precision);
  if (!form) return false;
  const bool splits = form->type == f32 && recipe.precision == Precision::split;
  // Rounding for warpgroups first takes a pass over each operand. So does splitting, but that was asked for.
  const double rows = real(root.points(form->rows)), columns = real(root.points(form->columns));
  const double taps = real(root.points(without(root.reduced, {form->depth})));
  const bool is_wanted = splits || (rows * columns / (rows + columns) * taps >= 384 &&
                                    rows * columns * real(root.points(root.reduced)) > 4e8);
  const bool converts = form->type == f32 && recipe.precision != Precision::exact &&
                        recipe.choose("convert", {is_wanted ? 1 : 0, is_wanted ? 0 : 1}) == 1;
  if (splits && (!converts || machine.matrix_flops <= machine.flops)) return false;
  const bool may_use_warpgroups =
      ir::has_instruction(machine, form->type, ir::Scope::warpgroup) && (form->type != f32 || converts);
  if (!splits && schedule_convolution({recipe, *form, form->type, false, false}, may_use_warpgroups))
    return true;
  for (const ir::Scope scope : {ir::Scope::warpgroup, ir::Scope::wave}) {
    const bool in_warpgroups = scope == ir::Scope::warpgroup;
    const DType type = ir::instruction_type(machine, splits ? bf16 : form->type, scope);
    if (!ir::has_instruction(machine, type, scope) || (form->type == f32 && in_warpgroups && !converts))
      continue;
    if (in_warpgroups && recipe.choose("use_warpgroups", {1, 0}) == 0) continue;
    if (schedule_on({recipe, *form, type, splits, in_warpgroups})) return true;
  }
  return false;
}

}  // namespace lanewise::dsl
