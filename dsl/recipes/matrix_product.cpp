// Products that matrix instructions can do: tiles of both operands go through a ring in shared memory, and
// each wave or warpgroup keeps a tile of sums.
#include <algorithm>
#include <cmath>

#include "dsl/recipes/recipe.h"
#include "dsl/schedule/staging.h"
#include "ir/nest/choose_instruction.h"
#include "ir/nest/contraction.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// `down` x `across` waves or warpgroups, each with a tile of `rows` x `columns`.
struct MatrixTiling {
  int64_t down, across, rows, columns;
  int64_t split_k = 1;  // shares of the reduction, each with blocks of its own
  double cycles = 0;    // estimated

  [[nodiscard]] int64_t height() const { return down * rows; }
  [[nodiscard]] int64_t width() const { return across * columns; }
  [[nodiscard]] int64_t code() const {
    return (((split_k * 10 + down) * 10 + across) * 1000 + rows) * 1000 + columns;
  }
};

constexpr MatrixTiling warpgroup_tilings[] = {
    {2, 1, 64, 256}, {2, 1, 128, 128}, {2, 1, 64, 192}, {2, 1, 64, 128}, {1, 1, 64, 256}, {2, 1, 64, 64},
    {1, 1, 64, 128}, {1, 1, 64, 64},   {1, 1, 64, 32},  {1, 1, 32, 64},  {1, 1, 64, 16},  {1, 1, 16, 64}};
constexpr MatrixTiling wave_tilings[] = {{2, 2, 64, 64}, {2, 4, 64, 64}, {2, 4, 64, 32}, {2, 2, 64, 32},
                                         {4, 2, 32, 32}, {2, 2, 32, 32}, {2, 2, 16, 32}, {2, 2, 16, 16},
                                         {1, 4, 16, 16}, {4, 1, 16, 16}};

class MatrixProduct {
 public:
  MatrixProduct(const Recipe& recipe, const Contraction& contraction, DType type, bool splits,
                ir::Scope scope)
      : recipe_(recipe),
        root_(recipe.root),
        machine_(recipe.machine),
        costs_(machine_.costs.matrix_product),
        type_(type),
        splits_(splits),
        in_warpgroups_(scope == ir::Scope::warpgroup),
        row_(contraction.rows.back()),
        column_(contraction.columns.back()),
        depth_(root_.reduced.back()) {
    if (root_.extent(depth_) < 16)
      depth_ = std::ranges::max(root_.reduced, {}, [&](size_t axis) { return root_.extent(axis); });
  }

  /// Short sides waste the instruction, and a window along the rows of a tensor is never aligned.
  [[nodiscard]] bool is_worthwhile() const {
    const auto slides = [](const Read& read) { return read.in_terms && read.contiguous.size() > 1; };
    return root_.extent(depth_) >= 16 && std::min(root_.extent(row_), root_.extent(column_)) >= 8 &&
           std::ranges::none_of(root_.reads, slides);
  }

  void apply() const {
    const MatrixTiling tiling =
        recipe_.choose_by_code(in_warpgroups_ ? "warpgroups" : "waves", best_tilings());
    if (tiling.split_k == 1) return apply(tiling);
    recipe_.factor_reduction(root_.loop(depth_), tiling.split_k, 128 / size_of(type_));
  }

 private:
  [[nodiscard]] int64_t element_bytes() const { return size_of(type_) * (splits_ ? 3 : 1); }

  [[nodiscard]] double cycles_of(const MatrixTiling& tiling) const {
    const double blocks = real(root_.points(without(root_.spatial, {row_, column_}))) * real(tiling.split_k) *
                          real(ir::ceil_div(root_.extent(row_), tiling.height())) *
                          real(ir::ceil_div(root_.extent(column_), tiling.width()));
    const double area = real(tiling.height() * tiling.width()), edge = real(tiling.height() + tiling.width());
    // For each term in one processor: its matrix units, its reads of shared memory, and its share of the
    // cache.
    const double products = splits_ ? 6 : size_of(type_) / 2.0,
                 rate = in_warpgroups_ ? costs_.warpgroup_products_per_cycle : costs_.wave_products_per_cycle;
    const double fragments = real(tiling.down * tiling.across * (tiling.rows + tiling.columns));
    const double per_term =
        std::max({area * products / rate, fragments * products * 2 / costs_.shared_bytes_per_cycle,
                  edge * real(element_bytes()) / costs_.cache_bytes_per_cycle}) +
        edge / 256;
    const double per_block = real(root_.points(root_.reduced)) / real(tiling.split_k) * per_term +
                             area / costs_.stored_sums_per_cycle + costs_.block_start_and_end;
    const double total = tiling.split_k > 1 ? costs_.split_k_launch + blocks * area / machine_.processors : 0;
    return std::ceil(blocks / machine_.processors) * per_block + total;
  }

  [[nodiscard]] std::vector<MatrixTiling> best_tilings() const {
    const bool may_factor =
        recipe_.may_factor && root_.spatial.size() < ir::limits::rank && root_.is_constant(root_.reduced);
    // A split product holds more of everything in registers.
    const int64_t most_split_sums = in_warpgroups_ ? 64 * 128 : costs_.most_split_sums;
    std::vector<MatrixTiling> tilings;
    for (MatrixTiling tiling :
         in_warpgroups_ ? std::span<const MatrixTiling>(warpgroup_tilings) : wave_tilings) {
      if (splits_ && tiling.rows * tiling.columns > most_split_sums) continue;
      for (; tiling.split_k == 1 ||
             (may_factor && tiling.split_k <= 64 && root_.extent(depth_) / tiling.split_k >= 256);
           tiling.split_k *= 2) {
        tiling.cycles = cycles_of(tiling);
        tilings.push_back(tiling);
      }
    }
    std::ranges::sort(tilings, {},
                      [](const MatrixTiling& tiling) { return std::pair(tiling.cycles, tiling.code()); });
    tilings.resize(std::min<size_t>(tilings.size(), 10));
    return tilings;
  }

  /// Where no instruction transposes an operand as it reads it, the fill does.
  [[nodiscard]] std::vector<int> tile_order(const Tensor& operand) const {
    if ((type_ == f32 && !in_warpgroups_) || (size_of(type_) == 2 && machine_.has_ldmatrix)) return {};
    const ir::Exprs& indices = root_.read_of(operand).indices;
    return order_with_last(operand,
                           [&](size_t d) { return ir::uses(indices[d], root_.stage.axes[depth_].var); });
  }

  /// Results leave through shared memory where a thread's own would fill less than a sector.
  [[nodiscard]] int64_t epilogue_bytes(const MatrixTiling& tiling) const {
    const ir::Result& result = root_.stage.results[0];
    const bool is_narrow =
        size_of(result.buffer->dtype) < 4 || aligned_lanes(result.buffer->shape.back(), 2) < 2;
    const bool may_stage =
        root_.stage.results.size() == 1 && result.indices.back() == root_.stage.axes[column_].var;
    const int64_t bytes = tiling.height() * tiling.width() * size_of(result.buffer->dtype);
    if (!in_warpgroups_ || !may_stage) return 0;
    // Lowering sends a larger tile out in subtiles.
    return recipe_.choose("gather", {is_narrow ? 1 : 0, is_narrow ? 0 : 1}) *
           std::min<int64_t>(bytes, 32 << 10);
  }

  void apply(const MatrixTiling& tiling) const {
    Schedule& s = recipe_.s;
    const int64_t usual = ((in_warpgroups_ && !splits_) || type_ == f32 ? 128 : 64) / size_of(type_),
                  least = 32 / size_of(type_);
    const int64_t depth =
        power_of_two(root_.extent(depth_), least, recipe_.choose("depth", {usual, usual * 2, usual / 2}));
    const auto [row_block, down, rows] = s.split(root_.loop(row_), {infer, tiling.down, tiling.rows});
    const auto [column_block, across, columns] =
        s.split(root_.loop(column_), {infer, tiling.across, tiling.columns});
    const auto [step, terms] = s.split(root_.loop(depth_), depth);
    const std::vector<Loop> blocks =
        root_.loops(without(root_.spatial, {row_, column_})) + std::vector{row_block, column_block};
    const std::vector<Loop> steps = root_.loops(without(root_.reduced, {depth_})) + std::vector{step};
    s.reorder(blocks + std::vector{down, across} + steps + std::vector{rows, columns, terms});
    const Loop tile = s.fuse(blocks), loop = recipe_.join(steps);
    s.bind_thread(tile, block_x);
    s.bind_thread(s.fuse(down, across), in_warpgroups_ ? warpgroup : warp);
    s.tensorize(rows, {splits_ || type_ == f32 ? recipe_.precision : Precision::exact});
    for (const Tensor& operand : recipe_.tensors_read([](const Read& read) { return read.in_terms; }))
      s.cache_shared(operand, loop, {.order = tile_order(operand)});

    const int64_t ring = recipe_.tile_bytes(shared) * (splits_ ? 3 : 2) / 2,
                  epilogue = epilogue_bytes(tiling);
    const int64_t fit = in_warpgroups_ ? (machine_.max_shared_bytes - epilogue - 2048) / ring
                                       : machine_.max_shared_bytes / (ring * 9 / 8);
    require_room(ring, fit * ring);
    const int64_t trips = root_.points(root_.reduced) / depth;
    std::vector<int64_t> buffers = {in_warpgroups_            ? std::clamp<int64_t>(trips, 3, 8)
                                    : machine_.has_async_copy ? 3
                                                              : 2,
                                    2, 3, 4, 6};
    for (int64_t& count : buffers) count = std::min(count, fit);
    s.pipeline(loop, static_cast<int>(recipe_.choose("buffers", buffers)));
    if (!in_warpgroups_) return;

    recipe_.require_windows(type_, root_.tensor);
    if (epilogue > 0) s.cache_write(root_.tensor, tile, {shared});
    const int64_t row_tiles = ir::ceil_div(root_.extent(row_), tiling.height());
    const bool pairs = tiling.down > 1 && row_tiles % 2 == 0 && row_tiles >= 8;
    s.persistent(tile, {static_cast<int>(recipe_.choose("cluster", {pairs ? 2 : 1, pairs ? 1 : 2}))});
  }

  const Recipe& recipe_;
  const Structure& root_;
  const Machine& machine_;
  const CostTable::MatrixProduct& costs_;
  DType type_;  // that the instructions take
  bool splits_, in_warpgroups_;
  size_t row_, column_, depth_;
};

}  // namespace

bool schedule_matrix_product(const Recipe& recipe) {
  const Structure& root = recipe.root;
  const std::optional<Contraction> contraction = as_contraction(root);
  if (!contraction || !recipe.machine.costs.matrix_product.is_worthwhile) return false;
  const ir::Expr term = bare_term(root.stage);
  if (term->op != ir::Op::Mul) return false;
  const DType given = ir::before_widening(term->args[0])->dtype();
  if (given == f32 && recipe.precision == Precision::exact) return false;
  const bool splits = given == f32 && recipe.precision == Precision::split;
  const DType type = splits ? bf16 : given;
  // Rounding for warpgroups first takes a pass over each operand. So does splitting, but that was asked for.
  const double rows = real(root.points(contraction->rows)), columns = real(root.points(contraction->columns));
  const bool is_wanted = splits || (rows * columns / (rows + columns) >= 384 &&
                                    rows * columns * real(root.points(root.reduced)) > 4e8);
  const bool converts = given == f32 && ir::has_instruction(recipe.machine, type, ir::Scope::wave) &&
                        recipe.choose("convert", {is_wanted ? 1 : 0, is_wanted ? 0 : 1}) == 1;
  if (splits && (!converts || recipe.machine.matrix_flops <= recipe.machine.flops)) return false;
  for (const ir::Scope scope : {ir::Scope::warpgroup, ir::Scope::wave}) {
    if (given == f32 && scope == ir::Scope::warpgroup && !converts) continue;
    const MatrixProduct product(recipe, *contraction, type, splits, scope);
    if (ir::has_instruction(recipe.machine, type, scope) && product.is_worthwhile() &&
        recipe.attempt([&] { product.apply(); }))
      return true;
  }
  return false;
}

}  // namespace lanewise::dsl
