import os
import stat


def tree(root, leave_out=(".git",)):
    """Every path below `root`, with its mode and its content or its link's target."""
    found = {}
    for directory, directories, files in os.walk(root):
        directories[:] = [name for name in directories if name not in leave_out]
        for path in (os.path.join(directory, name) for name in (*directories, *files)):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = oct(mode), content
    return found


def bash(command):
    return "bash", {"command": command, "description": "test"}
