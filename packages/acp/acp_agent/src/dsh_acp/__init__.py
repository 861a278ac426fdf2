"""`dsh acp`: an agent for editors that speak the Agent Client Protocol.

A dsh process has one workspace, and an editor may have several. So the process that the editor
starts (`editor/`) boots no plugin and only translates. Each session is a `dsh run` of its own, in
its own directory, whose app (`session/`) talks to that process over a socket.
"""

SOCKET_VARIABLE = "DSH_ACP_SOCKET"
"""The variable that holds the descriptor of a session's end of its socket."""
MODES = ("read-only", "workspace-write", "full-access")
"""The strictest first."""
PLAN = "plan"
"""The editor's mode for plan mode, which lies over one of `MODES`."""
