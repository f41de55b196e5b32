"""Repositories on the Hugging Face Hub, or on the endpoint that `HF_ENDPOINT` names."""

import hashlib
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from teb_deploy.console import note
from teb_deploy.errors import TebError, option
from teb_deploy.registry.artifact import Artifact, Flaw, check_size, sha256
from teb_deploy.registry.hub_client import (
    Absent,
    Conflict,
    NoRevision,
    call,
    endpoint,
    host,
    how_to_log_in,
    token_for,
)
from teb_deploy.registry.store import BUNDLED, MAIN, check_tag, stored_config

if TYPE_CHECKING:
    from huggingface_hub import HfApi

SCHEME = "hf://"
ATTEMPTS = 8
"""Of a commit or a tag, when other pushes get in between."""

_REFERENCE = re.compile(r"hf://(\w[\w.-]*/\w[\w.-]*)/?(?:@(\w[\w./-]*))?", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class _RemoteFile:
    size: int
    etag: str

    def matches(self, file: Path) -> bool:
        """The client checks only the length. An ETag is a sha256, or git's sha1 of the file."""
        if len(self.etag) == 64:
            return sha256(file) == self.etag
        if len(self.etag) == 40:
            data = file.read_bytes()
            return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest() == self.etag
        return True


@dataclass(frozen=True)
class Repository:
    """A repository at a revision. At a commit, it is a `Version`."""

    name: str
    revision: str = MAIN
    digest = None

    @classmethod
    def parse(cls, text: str) -> "Repository":
        if not (match := _REFERENCE.fullmatch(text)) or ".." in text:
            raise TebError(f"{text!r} is not a Hub reference.", "Write hf://org/name[@revision].")
        return cls(match[1], match[2] or MAIN)

    def __str__(self) -> str:
        return SCHEME + self.name + ("" if self.revision == MAIN else f"@{self.revision}")

    @property
    def reference(self) -> str:
        return str(self)

    @property
    def is_commit(self) -> bool:
        return bool(_COMMIT.fullmatch(self.revision))

    def open(self) -> "Repository":
        """This repository at the commit that the revision names now."""
        try:
            commit = call(self, lambda api: api.model_info(self.name, revision=self.revision)).sha
        except NoRevision:
            raise NoRevision(
                f"{SCHEME}{self.name} has no revision {self.revision!r}. "
                f"`teb-deploy list {SCHEME}{self.name}` shows its tags."
            ) from None
        return Repository.parse(f"{SCHEME}{self.name}@{commit}")

    def current(self) -> "Repository | None":
        """As `open`, or None where there is no such tag or repository yet."""
        with suppress(Absent):
            return self.open()
        return None

    def revisions(self) -> list["Repository"]:
        """Each branch and tag. The Hub lists an annotated tag under a hash that is no commit's,
        so only `open` can tell which commit it names."""
        refs = call(self, lambda api: api.list_repo_refs(self.name))
        return [Repository(self.name, ref.name) for ref in (*refs.branches, *refs.tags)]

    def has(self, name: str) -> bool:
        return self._stat(name) is not None

    def copy(self, name: str, to: Path) -> None:
        if not (remote := self._stat(name)):
            raise Flaw(f"{name} is missing")
        check_size(name, remote.size)
        with tempfile.TemporaryDirectory(dir=to.parent) as scratch:

            def download(api: "HfApi") -> str:
                return api.hf_hub_download(
                    self.name, name, revision=self.revision, local_dir=scratch, cache_dir=scratch
                )

            Path(call(self, download)).replace(to)
        if not remote.matches(to):
            raise Flaw(f"{name} was damaged on its way, and does not match its hash", "Try again.")

    def check_push(self) -> None:
        """Refuse a destination that cannot take a push, before anything is changed."""
        check_tag(self.revision)
        if not token_for(endpoint()):
            raise TebError(f"Pushing to {host()} needs a token. {how_to_log_in()}")
        if self.revision == MAIN:
            return
        with suppress(Absent):  # The push will make the repository.
            branches = call(self, lambda api: api.list_repo_refs(self.name)).branches
            if any(branch.name == self.revision for branch in branches):
                raise TebError(f"{self} is a branch.", "Push to a tag of another name.")

    def push(self, artifact: Artifact, prior: Artifact | None, *, public: bool) -> str:
        """Commit to `main`, then point the tag at that commit. Returns its exact reference."""
        files = {name: artifact.path / name for name in artifact.names}
        if prior:
            files |= {f"{BUNDLED}/{name}": prior.path / name for name in prior.names}
        self._create(public)
        commit = self._commit(files, artifact)
        if self.revision != MAIN:
            try:
                self._move_tag(commit)
            except TebError as error:
                raise TebError(f"Pushed {commit}, but tagging it failed. {error}") from None
        return str(commit)

    def _create(self, public: bool) -> None:
        """An existing repository is never made public, since that would publish its history."""
        call(self, lambda api: api.create_repo(self.name, private=not public, exist_ok=True))
        is_private = call(self, lambda api: api.model_info(self.name, revision=MAIN)).private
        if public and is_private:
            raise TebError(
                f"{SCHEME}{self.name} is private, and {option('public', True)} is only for a new "
                "repository. Nothing was pushed.",
                "Leave it out, or make the repository public, with all its versions, at "
                f"{host()}/{self.name}/settings.",
            )
        if not public and is_private is False:
            note(f"{SCHEME}{self.name} is public, so anyone can pull this version.")

    def _commit(self, files: dict[str, Path], artifact: Artifact) -> "Repository":
        from huggingface_hub import CommitOperationAdd

        def commit_files(api: "HfApi") -> str:
            # The client leaves out files that the parent has, so the parent must not move.
            return api.create_commit(
                self.name,
                [CommitOperationAdd(name, path) for name, path in files.items()],
                commit_message=f"Push {artifact.config.kind} {artifact.digest}",
                parent_commit=parent.revision,
            ).oid

        for _ in range(ATTEMPTS):
            parent = Repository(self.name).open()
            with suppress(Conflict):
                commit = Repository(self.name, call(self, commit_files))
                if (stored := stored_config(commit)) and stored.digest == artifact.digest:
                    return commit
        raise TebError(f"Other pushes to {self} kept getting in between.", "Try again.")

    def _move_tag(self, commit: "Repository") -> None:
        for _ in range(ATTEMPTS):
            former = self.current()
            if former == commit:
                return
            with suppress(Conflict):
                if former:
                    self._replace_tag(former, commit)
                else:
                    self._create_tag(commit)
                return
        raise TebError(f"Other pushes to {self} kept getting in between.", "Try again.")

    def _replace_tag(self, former: "Repository", commit: "Repository") -> None:
        """The Hub has no call that moves a tag, so the tag is missing for a moment."""
        restore = f"`teb-deploy push --force {former} {self}`"
        # This comes first, because a process that is killed can say nothing afterwards.
        note(f"Replacing the tag {self.revision}. If that is cut short, {restore} restores it.")
        try:
            with suppress(NoRevision):
                call(self, lambda api: api.delete_tag(self.name, tag=self.revision))
            self._create_tag(commit)
        except Conflict:
            raise  # Another push has made the tag, so it is not missing.
        except TebError as error:
            if self._put_back(former):
                raise TebError(f"{error} The tag {self.revision} is still there.") from None
            raise TebError(
                f"{error} The tag {self.revision} may be MISSING.",
                f"Push again, or restore it with {restore}.",
            ) from None
        except (KeyboardInterrupt, SystemExit):
            self._put_back(former)
            raise

    def _put_back(self, former: "Repository") -> bool:
        """Make the tag again unless it exists, with no waiting. Returns whether it exists now."""
        try:
            with suppress(Conflict):
                self._create_tag(former, retry=False)
        except TebError:
            return False
        return True

    def _create_tag(self, commit: "Repository", *, retry: bool = True) -> None:
        def create(api: "HfApi") -> None:
            api.create_tag(self.name, tag=self.revision, revision=commit.revision)

        call(self, create, retry=retry)

    def _stat(self, name: str) -> _RemoteFile | None:
        from huggingface_hub import errors, hf_hub_url

        url = hf_hub_url(self.name, name, revision=self.revision, endpoint=endpoint())

        def stat(api: "HfApi") -> _RemoteFile | None:
            with suppress(errors.EntryNotFoundError):
                found = api.get_hf_file_metadata(url=url)
                return _RemoteFile(found.size or 0, found.etag or "")
            return None

        return call(self, stat)
