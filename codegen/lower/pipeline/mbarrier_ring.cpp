#include "codegen/lower/pipeline/mbarrier_ring.h"

#include "codegen/analysis/shared_tiles.h"
#include "codegen/analysis/straight_lines.h"
#include "ir/nest/matrix_tiles.h"

namespace lanewise::codegen {

using namespace ir;
using Action = Mbarrier::Action;

MbarrierRing::MbarrierRing(std::vector<Fill> fills, int buffers, const Launch& launch, bool threads_read)
    : fills_(std::move(fills)),
      buffers_(buffers),
      readers_(launch.threads() / (threads_read ? 1 : launch.block[0])),
      is_reader_(threads_read ? boolean(true) : eq(launch.thread_ids[0], 0)),
      count_(loop_variable("count", 2 * buffers)) {
  const std::string& name = fills_[0].tile->name;
  mbarriers_ =
      make_buffer({.name = name + "_mbarriers", .dtype = u64, .shape = {2 * buffers}, .space = shared});
  counter_ = make_buffer({.name = name + "_count", .dtype = i32, .space = local});
  for (const Fill& fill : fills_) {
    stacks_.push_back(stack_of(fill.tile, buffers));
    is_multicast_ |= fill.tma_copies[0].issuer >= 0;
  }
}

Expr MbarrierRing::full(const Expr& count) const { return load(mbarriers_, {count % buffers_}); }

Expr MbarrierRing::free(const Expr& count) const { return load(mbarriers_, {count % buffers_ + buffers_}); }

Stmt MbarrierRing::initialise_mbarriers() const {
  Stmts code;
  for (int slot = 0; slot < buffers_; ++slot) {
    code.push_back(make(Mbarrier{Action::init, full(slot), 1}));
    code.push_back(make(Mbarrier{Action::init, free(slot), readers_, is_multicast_}));
  }
  return block(code);
}

Stmt MbarrierRing::initialise_count() const { return make(Store{counter_, {}, zero({i32})}); }

/// As a byte, it cannot be what keeps the launch from 32-bit indices.
Stmt MbarrierRing::read_count() const {
  return make(Let{count_, cast(DType::index, cast(u8, load(counter_, {})))});
}

Stmt MbarrierRing::advance() const {
  return make(Store{counter_, {}, cast(i32, select(lt(count_, 2 * buffers_ - 1), count_ + 1, 0))});
}

Stmt MbarrierRing::in_slot(Stmt s) const {
  for (size_t n = 0; n < fills_.size(); ++n)
    s = replace_tile(s, fills_[n].tile, stacks_[n], count_ % buffers_);
  return s;
}

Stmt MbarrierRing::fill_next() const {
  int64_t bytes = 0;
  Stmts copies;
  for (const Fill& fill : fills_) {
    bytes += bytes_of(fill.tile);
    for (TmaCopy copy : fill.tma_copies) {
      copy.mbarrier = full(count_);
      copies.push_back(make(std::move(copy)));
    }
  }
  return block({read_count(), make(Mbarrier{Action::wait, free(count_), 1 - count_ / buffers_}),
                make(Mbarrier{Action::arrive, full(count_), bytes}), in_slot(block(copies)), advance()});
}

Stmt MbarrierRing::acquire() const {
  return block({read_count(), make(Mbarrier{Action::wait, full(count_), count_ / buffers_})});
}

Stmt MbarrierRing::release(bool previous) const {
  const Expr place = free(previous ? count_ + (buffers_ - 1) : count_);
  return branch(is_reader_, make(Mbarrier{Action::arrive, place, 0, is_multicast_, is_true(is_reader_)}));
}

Stmt MbarrierRing::release_last() const { return with_fresh_names(block({read_count(), release(true)})); }

}  // namespace lanewise::codegen
