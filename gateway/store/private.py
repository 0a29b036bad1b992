"""Keeping a folder to its owner."""

import sys
from pathlib import Path
from typing import Any

if sys.platform == "win32":
    import ntsecuritycon
    import win32api
    import win32security

    def restrict(folder: Path) -> None:
        """Replace the inherited permissions by one entry, for this user, that files inherit."""
        acl = win32security.ACL()
        inherit = win32security.OBJECT_INHERIT_ACE | win32security.CONTAINER_INHERIT_ACE
        acl.AddAccessAllowedAceEx(
            win32security.ACL_REVISION, inherit, ntsecuritycon.FILE_ALL_ACCESS, _user()
        )
        what = (
            win32security.DACL_SECURITY_INFORMATION
            | win32security.PROTECTED_DACL_SECURITY_INFORMATION
        )
        win32security.SetNamedSecurityInfo(
            str(folder), win32security.SE_FILE_OBJECT, what, None, None, acl, None
        )

    def is_private(folder: Path) -> bool:
        what = win32security.DACL_SECURITY_INFORMATION
        acl = win32security.GetFileSecurity(str(folder), what).GetSecurityDescriptorDacl()
        # SYSTEM and the administrators can read anything in any case.
        trusted = {win32security.ConvertSidToStringSid(_user()), "S-1-5-18", "S-1-5-32-544"}
        entries: list[Any] = [acl.GetAce(n) for n in range(acl.GetAceCount())] if acl else []
        readers = {win32security.ConvertSidToStringSid(entry[-1]) for entry in entries}
        return bool(entries) and readers <= trusted

    def _user() -> Any:
        process = win32api.GetCurrentProcess()
        token = win32security.OpenProcessToken(process, win32security.TOKEN_QUERY)
        return win32security.GetTokenInformation(token, win32security.TokenUser)[0]

else:

    def restrict(folder: Path) -> None:
        folder.chmod(0o700)

    def is_private(folder: Path) -> bool:
        return folder.stat().st_mode & 0o077 == 0
