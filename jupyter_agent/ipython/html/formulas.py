"""A markdown-it plugin that marks the formulas of a reply for the front end's MathJax."""

import re
from html import escape
from typing import Any

# These classes override the container's, which excludes everything else from MathJax.
FORMULA_START_TAG = '<span class="mathjax_process tex2jax_process">'
# A single dollar must be adjacent to its formula and not precede a digit, so that "$5 and $6" is plain text.
FORMULA_PATTERN = re.compile(
    r"\$\$(?P<dollars>[^$]{1,2000})\$\$|\\\[(?P<brackets>[^$]{1,2000}?)\\\]|\\\((?P<parentheses>[^$]{1,2000}?)\\\)"
    r"|\$(?=\S)(?P<dollar>[^$\n]{0,2000}[^$\s\\])\$(?!\d)"
)
# MathJax has commands that load URLs, set styles and define macros for the whole page, so this is an allowlist.
SAFE_COMMANDS = frozenset(
    """
    alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi rho sigma tau
    upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell hbar infty
    partial nabla frac dfrac tfrac binom choose sqrt sum prod int iint oint lim limits sup inf min max arg det dim
    exp log ln sin cos tan arcsin arccos arctan sinh cosh tanh Pr gcd mod bmod pmod operatorname text textbf textit
    texttt mathrm mathbf mathit mathbb mathcal mathsf mathtt boldsymbol hat widehat bar overline underline tilde
    widetilde vec dot ddot overbrace underbrace overset underset stackrel substack boxed cdot cdots ldots dots vdots
    ddots times div pm mp ast star circ odot otimes oplus le leq ge geq ll gg lt gt ne neq approx sim simeq cong
    equiv propto in notin subset subseteq supset supseteq cup cap bigcup bigcap setminus emptyset forall exists not
    neg land lor wedge vee perp parallel top prime to gets mapsto rightarrow leftarrow Rightarrow Leftarrow
    leftrightarrow Leftrightarrow longrightarrow uparrow downarrow implies iff left right middle big Big bigg Bigg
    bigl bigr Bigl Bigr mid vert Vert lvert rvert lVert rVert langle rangle lfloor rfloor lceil rceil quad qquad
    displaystyle textstyle begin end hline
    """.split()  # noqa: SIM905
)


def add_formula_rule(parser: Any) -> None:
    parser.inline.ruler.before("escape", "formula", _parse_formula)
    parser.add_render_rule("formula", lambda self, tokens, index, *_: tokens[index].content)


def _parse_formula(state: Any, is_silent: bool) -> bool:
    if not (match := FORMULA_PATTERN.match(state.src, state.pos, state.posMax)):
        return False
    if not is_silent:
        state.push("formula", "", 0).content = _render_formula(match)
    state.pos = match.end()
    return True


def _render_formula(match: re.Match[str]) -> str:
    source = match[match.lastgroup or 0]
    if not SAFE_COMMANDS.issuperset(filter(None, re.findall(r"\\(?:\\|([a-zA-Z]+))", source))):
        return escape(match[0])
    delimiter = "$$" if match.lastgroup in ("dollars", "brackets") else "$"
    return f"{FORMULA_START_TAG}{delimiter}{escape(source)}{delimiter}</span>"
