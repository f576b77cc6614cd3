"""The modules that the engine imports on first use, so that a command pays only for those that it needs."""

DEFERRED_MODULES = (
    "pygments.lexers.python",
    "jupyter_agent.card.builder",
    "jupyter_agent.checks.cell_effects",
    "jupyter_agent.review.decision_handler",
    "jupyter_agent.review.keep_cell",
    "jupyter_agent.scratch_kernel.notebook_process",
)
"""A long-running host imports these in advance."""
