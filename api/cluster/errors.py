"""What goes wrong with a cluster."""

from treekiln.core.errors import TreekilnError


class ClusterError(TreekilnError):
    code = "job_failed"


class WorkerLost(ClusterError):
    """Another attempt may do without it."""
