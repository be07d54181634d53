#include "codegen/lower/pipeline/tma_copies.h"

#include <algorithm>

#include "codegen/analysis/vector_access.h"
#include "ir/bounds.h"
#include "ir/nest/matrix_tiles.h"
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

}  // namespace

bool suits_tma(const Exprs& shape) {
  return shape.size() > 1 && shape.size() <= most_dimensions &&
         std::ranges::all_of(
             shape, [](const Expr& extent) { return extent->range.within(1, highest(i32).integer); });
}

std::vector<TmaCopy> as_tma_copies(const Copy& copy, const StorageMap& storage) {
  const Store& element = copy.element;
  const Expr& read = element.value;
  if (read->op != Op::Load || !is_true(read->predicate())) return {};
  const bool is_store = element.buffer->space == Space::global;
  const Buffer &tile = is_store ? read->buffer : element.buffer,
               &tensor = is_store ? element.buffer : read->buffer;
  const Exprs slots = is_store ? indices_of(read) : element.indices,
              indices = is_store ? element.indices : indices_of(read);
  if (tile->space != shared || slots.size() != indices.size() || !storage.contains(tensor) ||
      !suits_tma_swizzle(tile) || !suits_tma(tensor->shape) ||
      element.predicate != (is_store ? in_bounds(tensor, indices) : boolean(true)))
    return {};

  const auto& [flat, layout] = storage.at(tensor);
  const int64_t chunk = widest_lanes(tensor->dtype), width = panel_width(tile);
  TmaCopy first = {.tensor = load(flat, {0}), .shape = tensor->shape, .strides = strides_of(layout)};
  for (size_t d = 0; d < slots.size(); ++d) {
    const bool is_last = d + 1 == slots.size();
    const Expr &coordinate = copy.coordinates[d], origin = indices[d] - slots[d];
    first.origin.push_back(origin);
    first.box.push_back(is_last ? width : *as_integer(tile->shape[d]));
    const bool is_plain = coordinate->var->extent == tile->shape[d] &&
                          slots[d] == (tile->shape[d] == Expr(1) ? Expr(0) : coordinate) &&
                          !uses_any(origin, copy.coordinates) && !origin->reads_memory;
    const bool is_aligned = is_last ? first.strides[d] == Expr(1) && is_multiple(origin, chunk)
                                    : is_multiple(first.strides[d], chunk);
    if (!is_plain || !is_aligned || first.box[d] > longest_box_side || flat->alignment < widest_access_bytes)
      return {};
  }
  std::vector<TmaCopy> copies;
  for (int64_t column = 0; column < *as_integer(tile->shape.back()); column += width) {
    TmaCopy& panel = copies.emplace_back(first);
    Exprs corner(slots.size(), 0);
    corner.back() = column;
    panel.tile = load(tile, corner);
    panel.origin.back() = panel.origin.back() + column;
  }
  return copies;
}

std::vector<TmaCopy> share_between_blocks(std::vector<TmaCopy> copies) {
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
