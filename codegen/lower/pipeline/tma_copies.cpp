#include "codegen/lower/pipeline/tma_copies.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/analysis/bound_loops.h"
#include "codegen/analysis/shared_tiles.h"
#include "codegen/analysis/vector_access.h"
#include "ir/bounds.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/printer.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

constexpr size_t most_dimensions = 5;
constexpr int64_t longest_box_side = 256;

Exprs indices_of(const Expr& read) { return {read->indices().begin(), read->indices().end()}; }

Exprs strides_of(const Layout& layout) {
  Exprs strides;
  for (size_t d = 0; d < layout.coordinates.size(); ++d) {
    Exprs step(layout.coordinates.size(), 0);
    step[d] = 1;
    strides.push_back(layout.offset_of(step));
  }
  return strides;
}

bool has_aligned_rows(const TmaCopy& copy) {
  const int64_t chunk = widest_lanes(copy.tensor->dtype());
  return copy.strides.back() == Expr(1) && is_multiple(copy.origin.back(), chunk) &&
         std::all_of(copy.strides.begin(), copy.strides.end() - 1,
                     [&](const Expr& stride) { return is_multiple(stride, chunk); });
}

std::vector<TmaCopy> panels_of(const TmaCopy& first, const Buffer& tile) {
  std::vector<TmaCopy> copies;
  for (int64_t column = 0; column < *as_integer(tile->shape.back()); column += first.box.back()) {
    TmaCopy& panel = copies.emplace_back(first);
    Exprs corner(tile->shape.size(), 0);
    corner.back() = column;
    panel.tile = load(tile, corner);
    panel.origin.back() = panel.origin.back() + column;
  }
  return copies;
}

}  // namespace

bool suits_tma(const Exprs& shape) {
  return shape.size() > 1 && shape.size() <= most_dimensions &&
         std::ranges::all_of(
             shape, [](const Expr& extent) { return extent->range.within(1, highest(i32).integer); });
}

TmaCopies as_tma_copies(const Copy& copy, const Nest& nest, const StorageMap& tensors) {
  const Store& element = copy.element;
  const Expr& read = element.value;
  const bool is_store = element.buffer->space == Space::global;
  if (read->op != Op::Load || !is_true(read->predicate()) ||
      !tensors.contains(is_store ? element.buffer : read->buffer) ||
      element.indices.size() != read->indices().size()) {
    return {
        .obstacle = "the tile is computed, and TMA only copies",
        .advice =
            "Cache the tensor that it is computed from, and compute_inline the formula into the product."};
  }
  const Buffer &tile = is_store ? read->buffer : element.buffer,
               &tensor = is_store ? element.buffer : read->buffer;
  const Exprs slots = is_store ? indices_of(read) : element.indices,
              indices = is_store ? element.indices : indices_of(read);
  if (!suits_tma(tensor->shape)) {
    return {.obstacle = fmt::format("TMA takes tensors of 2 to {} dimensions, each of 1 to 2^31 - 1 elements",
                                    most_dimensions),
            .advice = "Pass the array in such a shape."};
  }
  if (has_users_layout(tile) || !suits_tma_swizzle(tile)) {
    return {.obstacle =
                fmt::format("TMA swizzles groups of 8 rows by 32 bytes, and {} is {}{}", tile->name,
                            to_string(tile->shape), has_users_layout(tile) ? " in a layout of its own" : ""),
            .advice = "split so that the tile is made of such groups, and give cache_shared no layout=."};
  }

  const auto& [flat, layout] = tensors.at(tensor);
  if (has_node(layout.offset, [](const Expr& e) { return e->op == Op::Mod && !only_of_sizes(e); })) {
    return {.obstacle = fmt::format("{} keeps only its latest steps, in a ring", tensor->name),
            .advice = "Copy the step that is read into a compute of its own."};
  }
  const int64_t width = panel_width(tile);
  TmaCopy first = {
      .tensor = load(flat, {0}), .shape = tensor->shape, .strides = strides_of(layout), .is_store = is_store};
  bool is_box = element.predicate == (is_store ? in_bounds(tensor, indices) : boolean(true));
  for (size_t d = 0; d < slots.size(); ++d) {
    const Expr &coordinate = copy.coordinates[d], &origin = first.origin.emplace_back(indices[d] - slots[d]);
    first.box.push_back(d + 1 == slots.size() ? width : *as_integer(tile->shape[d]));
    is_box = is_box && coordinate->var->extent == tile->shape[d] &&
             slots[d] == (tile->shape[d] == Expr(1) ? Expr(0) : coordinate) &&
             !uses_any(origin, copy.coordinates) && is_uniform_in_block(origin, nest);
  }
  if (!is_box) {
    return {.obstacle = fmt::format("the tile is not a box of {} in that tensor's own order", tensor->name),
            .advice = "Give cache_shared no order= or slide=, and read the tensor at plain indices."};
  }
  if (std::ranges::max(first.box) > longest_box_side) {
    return {.obstacle = fmt::format("a side of TMA's box is at most {}, and {} is {}", longest_box_side,
                                    tile->name, to_string(tile->shape)),
            .advice = "split so that the tile is smaller."};
  }
  if (flat->alignment < widest_access_bytes || !has_aligned_rows(first)) {
    return {
        .obstacle = fmt::format("the tile's rows may not start on 16-byte boundaries of {}", tensor->name),
        .advice = "Pad the array's rows to a multiple of 16 bytes."};
  }
  // It writes a row's last 16 bytes whole, and the padding of a pitched array may be someone else's data.
  if (is_store && !is_multiple(first.shape.back(), widest_lanes(flat->dtype))) {
    return {.obstacle = fmt::format("TMA stores 16 bytes at a time, and the rows of {} may end within those",
                                    tensor->name),
            .advice = "Make its last extent a multiple of 16 bytes."};
  }
  return {panels_of(first, tile)};
}

std::vector<TmaCopy> multicast(std::vector<TmaCopy> copies) {
  const size_t d =
      std::ranges::find_if(copies[0].box, [](int64_t side) { return side > 1; }) - copies[0].box.begin();
  if (copies.size() == 1 && copies[0].box[d] % 16 == 0) {
    const int64_t half = copies[0].box[d] /= 2;
    TmaCopy& second = copies.emplace_back(TmaCopy(copies[0]));
    Exprs corner = indices_of(second.tile);
    corner[d] = half;
    second.tile = load(second.tile->buffer, corner);
    second.origin[d] = second.origin[d] + half;
  }
  for (size_t n = 0; n < copies.size(); ++n) copies[n].issuer = static_cast<int>(n % 2);
  return copies;
}

}  // namespace lanewise::codegen
