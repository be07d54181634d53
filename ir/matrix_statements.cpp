#include "ir/matrix_statements.h"

#include <functional>
#include <numeric>

namespace lanewise::ir {

Stmt as_shuffles(const Ldmatrix& transfer, const Expr& lane) {
  Stmts code;
  for (int64_t matrix = 0; matrix < std::ssize(transfer.registers); ++matrix) {
    const auto start_of = [&](const Expr& row) {
      code.push_back(make(Shuffle{variable("row", {i32}), cast(i32, transfer.row->args[0]),
                                  ShuffleMode::index, matrix * 8 + row}));
      return cast(DType::index, as<Shuffle>(code.back())->var);
    };
    const Buffer& tile = transfer.row->buffer;
    const Expr& word = transfer.registers[matrix];
    const int lanes = word->type.lanes;
    const Expr value = transfer.transposed
                           ? pack({load(tile, {start_of(lane % 4 * 2) + lane / 4}),
                                   load(tile, {start_of(lane % 4 * 2 + 1) + lane / 4})})
                           : load(tile, {start_of(lane / 4) + lane % 4 * lanes}, boolean(true), lanes);
    code.push_back(make(Store{word->buffer, {word->args[0]}, value}));
  }
  return block(code);
}

BoxElement element_of(const TmaCopy& copy, const Expr& number) {
  const int64_t chunk = 16 / copy.tile->type.bytes(), chunks = copy.box.back() / chunk;
  const Expr plain = copy.tile->args[0] + number;
  BoxElement element = {binary(Op::Xor, plain, plain / (8 * chunk) % chunks * chunk), 0, boolean(true)};
  Expr rest = number;
  for (size_t d = copy.box.size(); d-- > 0; rest = rest / copy.box[d]) {
    const Expr index = copy.origin[d] + rest % copy.box[d];
    element.in_tensor = element.in_tensor + index * copy.strides[d];
    element.exists = element.exists && le(0, index) && lt(index, copy.shape[d]);
  }
  return element;
}

int64_t elements_of(const TmaCopy& copy) {
  return std::accumulate(copy.box.begin(), copy.box.end(), int64_t{1}, std::multiplies{});
}

}  // namespace lanewise::ir
