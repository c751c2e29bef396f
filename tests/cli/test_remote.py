import socket

from constants import ask, constant
from servers import Server, run


def test_push_promote_and_roll_back(tmp_path):
    for name, content in {"one": constant(1), "two": constant(2), "other": constant(3, "xy")}.items():
        (tmp_path / name).write_bytes(content)
    with Server(tmp_path / "store", TREEKILN_API_KEY="key") as server:
        http = server.client(headers={"authorization": "Bearer key"})

        def command(verb, *arguments):
            result = run(verb, server.url, *arguments, cwd=tmp_path, variables={"TREEKILN_API_KEY": "key"})
            return result.stdout + result.stderr

        assert "Set TREEKILN_API_KEY" in run("push", server.url, "m", tmp_path / "one").stderr
        assert [command("push", "m", file) for file in ("one", "two")][1] == "Stored m:2. Version 1 is live.\n"
        assert command("promote", "m@latest") == "m@live is now version 2.\n"
        assert ask(http, "m") == (2, 2)
        assert "Add --force" in command("push", "m", "other", "--promote")
        assert command("rollback", "m") == "m@live is back at version 1.\n"
        assert ask(http, "m") == (1, 1)
        assert "no earlier version" in command("rollback", "m")


def test_a_server_that_is_not_there_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "Cannot reach" in run("rollback", f"127.0.0.1:{unused.getsockname()[1]}", "m").stderr
