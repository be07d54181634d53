"""Draws random programs, and ranks them by how far they fall behind PyTorch, or behind their own roofline."""

from whole_programs.draw import draw_problem
from whole_programs.problem import parser_for, rank

if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of the first program")
    parser.add_argument("--count", type=int, default=100, help="programs, each of which has two spellings")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    rank((draw_problem(seed, spelling) for seed in seeds for spelling in (0, 1)), options)
