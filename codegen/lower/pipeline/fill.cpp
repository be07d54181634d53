#include "codegen/lower/pipeline/fill.h"

#include <fmt/format.h>

#include "codegen/analysis/vector_access.h"
#include "ir/affine.h"
#include "ir/nest/serial.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// A longer fill of shared memory would only spill.
bool fits_registers(const Fill& fill) {
  constexpr int64_t most_elements = 128;
  Exprs extents;
  for (const For& loop : fill.loops) extents.push_back(loop.extent);
  return fill.tile->space == local || product(extents)->range.high <= most_elements;
}

/// Of what one thread moves at a time. Lanes may run on from one short row into the next.
int64_t contiguous_bytes(const Fill& fill) {
  const For& lanes = fill.loops.back();
  const Expr place = fill.store.buffer->layout.offset_of(fill.store.indices);
  const bool is_vector = lanes.kind == LoopKind::vectorized && Affine(place).coefficient_of(lanes.var) == 1;
  return fill.store.value->type.bytes() * (is_vector ? *as_integer(lanes.extent) : 1);
}

}  // namespace

std::optional<Fill> Fill::of(const Stmt& s) {
  const auto* produce = as<Produce>(s);
  if (produce == nullptr) return std::nullopt;
  Fill fill = {produce->buffers[0]};
  for (const Stmt& inner : statements(produce->body)) {
    if (const auto* copy = as<TmaCopy>(inner)) fill.tma_copies.push_back(*copy);
  }
  if (!fill.tma_copies.empty()) return fill;
  Stmt inner = produce->body;
  for (const For* loop = nullptr; (loop = as<For>(inner)) != nullptr; inner = loop->body) {
    if (loop->extent->op != Op::Const) return std::nullopt;
    fill.loops.push_back(*loop);
  }
  if (as<Store>(inner) == nullptr) return std::nullopt;
  fill.store = *as<Store>(inner);
  fill.tile = fill.store.buffer;
  for (For& loop : fill.loops) {
    if (loop.kind == LoopKind::serial && fits_registers(fill)) loop.kind = LoopKind::unrolled;
  }
  return fill;
}

Transport Fill::transport(int buffers, const Machine& machine, std::vector<FallBack>& fall_backs) const {
  const Transport by_threads = fits_registers(*this) ? Transport::registers : Transport::direct;
  if (!machine.has_async_copy || loops.empty()) return by_threads;
  const auto fall_back = [&](std::string cause, std::string advice) {
    fall_backs.push_back({FallBack::Lost::async_copy, tile->tensor, std::move(cause), std::move(advice)});
    return by_threads;
  };
  if (store.value->op != Op::Load || store.value->buffer->space != Space::global) {
    return fall_back("the tile is computed, and cp.async only copies",
                     "Cache the tensor that it is computed from, and compute_inline the formula.");
  }
  // Less than a whole vector at a time pays only where it buys a deeper pipeline.
  const int64_t bytes = contiguous_bytes(*this);
  if (bytes >= widest_access_bytes || (bytes >= 4 && buffers > 2)) return Transport::async_copy;
  // A tile in another order than its tensor was asked to pass through registers.
  if (bytes < store.value->type.bytes() * loops.back().extent->range.high) return by_threads;
  return fall_back(fmt::format("a thread moves only {} aligned bytes at a time", bytes),
                   bytes >= 4
                       ? "Pad the array's rows to a multiple of 16 bytes, or pipeline with 3 buffers or more."
                       : "Pad the array's rows to a multiple of 16 bytes.");
}

Stmt Fill::around(Stmt body) const {
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop)
    body = make(For{loop->var, loop->extent, body, loop->kind});
  return body;
}

Expr Fill::make_staging() const {
  Exprs vars;
  for (const For& loop : loops) vars.push_back(loop.var);
  return registers_like({store.value}, tile->tensor + "_ahead", vars, tile->tensor)[0];
}

Stmt Fill::load_into(const Expr& staging) const { return around(assign({staging}, {store.value})); }

Stmt Fill::store_from(const Expr& value) const {
  return around(make(Store{store.buffer, store.indices, value, store.predicate}));
}

}  // namespace lanewise::codegen
