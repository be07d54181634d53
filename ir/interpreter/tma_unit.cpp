#include "ir/interpreter/tma_unit.h"

#include <utility>

#include "ir/matrix_statements.h"

namespace lanewise::ir::interpreter {

TmaUnit::MbarrierState& TmaUnit::state_of(const Expr& place, int64_t offset) {
  Memory::check(dispatch_.place_of(place), offset, 1, false);
  return mbarriers_[{place->buffer.get(), offset}];
}

bool TmaUnit::act(const Mbarrier& mbarrier, int64_t offset, int64_t value) {
  MbarrierState& state = state_of(mbarrier.place, offset);
  if (mbarrier.action == Mbarrier::Action::init) state = {.count = value, .missing = value};
  if (state.count == 0) throw Fault{"an mbarrier is used before it is initialised"};
  // A phase ends only when somebody looks.
  if (state.missing == 0 && state.bytes == 0 &&
      (mbarrier.action == Mbarrier::Action::arrive || state.phase == value)) {
    for (const Transfer& load : state.loads) Memory::complete_transfer(*load.tile, load.in_tile, load.value);
    state = {.count = state.count, .missing = state.count, .phase = 1 - state.phase};
  }
  if (mbarrier.action == Mbarrier::Action::wait && state.phase == value) return false;
  if (mbarrier.action == Mbarrier::Action::arrive) {
    if (--state.missing < 0) throw Fault{"an mbarrier gets more arrivals than it counts"};
    state.bytes += value;
  }
  ++events_;
  return true;
}

/// The slots are those of operands_of: the tile, the tensor, the origin, the shape, the strides, the
/// mbarrier.
void TmaUnit::start(const TmaCopy& copy, const Instruction& in, const Value* frame, uint32_t thread) {
  std::vector<int64_t> operands;
  for (const Slot slot : dispatch_.code.list_of(in))
    operands.push_back(memory_.defined(frame[slot], "an address"));
  const size_t rank = copy.box.size();
  const int64_t *origin = &operands[2], *shape = origin + rank, *strides = shape + rank;
  const int64_t size = copy.tile->type.bytes(), elements = elements_of(copy);
  const TmaSwizzle swizzle = tma_swizzle_of(copy.tile->buffer);
  std::vector<Transfer>& transfers =
      copy.is_store ? stores_[thread] : state_of(copy.mbarrier, operands.back()).loads;
  if (!copy.is_store) state_of(copy.mbarrier, operands.back()).bytes -= elements * size;
  std::vector<int64_t>& last_copy = last_copy_[copy.tile->buffer.get()];
  last_copy.resize(*as_integer(copy.tile->buffer->shape[0]));
  ++copies_;
  for (int64_t n = 0; n < elements; ++n) {
    Transfer transfer = {&dispatch_.place_of(copy.tile),
                         &dispatch_.place_of(copy.tensor),
                         swizzle.swizzled((operands[0] + n) * size) / size,
                         0,
                         {}};
    bool exists = true;
    int64_t rest = n;
    for (size_t d = rank; d-- > 0; rest /= copy.box[d]) {
      const int64_t index = origin[d] + rest % copy.box[d];
      exists = exists && index >= 0 && index < shape[d];
      transfer.in_tensor += index * strides[d];
    }
    Memory::check(*transfer.tile, transfer.in_tile, 1, !copy.is_store);
    if (exists) Memory::check(*transfer.tensor, transfer.in_tensor, 1, copy.is_store);
    if (copy.is_store) {
      if (!exists) continue;
      transfer.value = memory_.read(*transfer.tile, transfer.in_tile, thread);
    } else {
      if (exists) transfer.value = memory_.read(*transfer.tensor, transfer.in_tensor, thread);
      last_copy[transfer.in_tile] = copies_;
      Memory::begin_transfer(*transfer.tile, transfer.in_tile, thread);
    }
    transfers.push_back(transfer);
  }
}

/// The tile must hold the same at the start of a store and at its end.
void TmaUnit::finish_stores(uint32_t thread) {
  for (const Transfer& store : std::exchange(stores_[thread], {})) {
    const Value value =
        store.value.poisoned() ? store.value : memory_.read(*store.tile, store.in_tile, thread);
    memory_.write(*store.tensor, store.in_tensor, value, thread);
  }
}

bool TmaUnit::run(const Instruction& in, const Value* frame, uint32_t thread) {
  const Stmt& s = dispatch_.code.source_of(in).statement;
  if (const auto* mbarrier = as<Mbarrier>(s))
    return act(*mbarrier, memory_.defined(frame[dispatch_.code.list_of(in)[1]], "an address"),
               memory_.defined(frame[dispatch_.code.list_of(in)[0]], "an address"));
  as<TmaCopy>(s) != nullptr ? start(*as<TmaCopy>(s), in, frame, thread) : finish_stores(thread);
  return true;
}

int64_t TmaUnit::last_copy_to(const Buffer& tile, int64_t element) const {
  const auto found = last_copy_.find(tile.get());
  return found == last_copy_.end() ? 0 : found->second[element];
}

}  // namespace lanewise::ir::interpreter
