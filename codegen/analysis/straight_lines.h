#pragma once

#include <functional>
#include <string>

#include "ir/stmt.h"

// For passes that rewrite code with no loop, branch or barrier in it.
namespace lanewise::codegen {

/// Passes each longest run of such statements through `change`.
ir::Stmt map_straight_lines(const ir::Stmt& body, const std::function<ir::Stmts(const ir::Stmts&)>& change);

/// Passes `body`, and the body of each loop, branch and fill in it, through `change`, innermost first.
ir::Stmt map_statement_lists(const ir::Stmt& body, const std::function<ir::Stmt(const ir::Stmt&)>& change);

/// `s` with new variables for its Lets and Shuffles, so that it can stand beside a copy of itself.
ir::Stmt with_fresh_names(const ir::Stmt& s);

/// Appends a Let of `value` to `code`, and returns its variable.
ir::Expr name_value(std::string name, const ir::Expr& value, ir::Stmts& code);
/// The same for a value that `buffer` gives or takes.
ir::Expr name_value_of(const ir::Buffer& buffer, const ir::Expr& value, ir::Stmts& code);

}  // namespace lanewise::codegen
