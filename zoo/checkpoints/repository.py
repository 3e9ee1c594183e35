"""The files of a checkpoint, in a folder or on the Hugging Face Hub."""

import contextlib
import json
from pathlib import Path
from typing import Any

from zoo.errors import InputError, first_line, report


class Repository:
    """A checkpoint folder."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.folder, self.name = folder, name or str(folder)

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def path(self, file: str) -> Path:
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise InputError(f"{self.name} refers to {file}, which is outside it.")
        if not self.has(file):
            raise InputError(f"{self.name} has no {file}, so it is not a whole checkpoint.")
        return self._fetch(file)

    def json(self, file: str, default: Any = None) -> Any:
        """The parsed file. It may be absent only if there is a `default`."""
        if default is not None and not self.has(file):
            return default
        content = self.path(file).read_bytes()
        try:
            return json.loads(content)
        except ValueError as error:
            raise InputError(f"{file} of {self.name} is damaged or cut off: {error}.") from None

    def _fetch(self, file: str) -> Path:
        return self.folder / file


class HubRepository(Repository):
    """One commit of a hub repository. Each file is fetched into the cache when it is needed."""

    def __init__(self, name: str, revision: str | None, offline: bool) -> None:
        from huggingface_hub import constants

        self.name, self._revision = name, revision
        self._offline = offline or constants.HF_HUB_OFFLINE
        super().__init__(self._fetch("config.json").parent, name)
        self._revision = self.folder.name  # The commit, in case the branch moves meanwhile.
        self._files = self._list_files()

    def has(self, file: str) -> bool:
        if self._files is not None or super().has(file):
            return file in (self._files or ()) or super().has(file)
        import huggingface_hub

        return bool(huggingface_hub.file_exists(self.name, file, revision=self._revision))

    def _list_files(self) -> list[str] | None:
        """The list is kept, so that offline a file that is not cached differs from none at all."""
        import huggingface_hub
        from huggingface_hub import errors

        listing = self.folder.parent.parent / "keras_attn" / f"{self._revision}.json"
        with contextlib.suppress(OSError, ValueError):
            return list(json.loads(listing.read_bytes()))
        try:
            if self._offline:
                raise ConnectionError
            files = list(huggingface_hub.list_repo_files(self.name, revision=self._revision))
        except errors.HfHubHTTPError:  # A mirror may serve files but no lists.
            return None
        except Exception:  # The hub's client has many kinds of failure.
            report(
                f"Without the hub, the cached files of {self.name} are taken to be all of it. "
                "Load it once with a network to be sure."
            )
            return []
        with contextlib.suppress(OSError):  # The cache may be read-only.
            listing.parent.mkdir(exist_ok=True)
            listing.write_text(json.dumps(files))
        return files

    def _fetch(self, file: str) -> Path:
        import huggingface_hub
        from huggingface_hub import errors

        try:
            return Path(
                huggingface_hub.hf_hub_download(
                    self.name, file, revision=self._revision, local_files_only=self._offline
                )
            )
        except errors.HFValidationError:
            problem = "there is no such file or folder, and it is not a hub name"
        except errors.RevisionNotFoundError:
            problem = f"it has no revision {self._revision!r}"
        except errors.GatedRepoError:
            problem = "it is gated. Accept its terms on the hub, and set HF_TOKEN"
        except errors.RepositoryNotFoundError:
            problem = "no such folder or hub repository. Check the name; if private, set HF_TOKEN"
        except Exception as error:
            cause = "offline" if self._offline else first_line(error.__cause__ or error)
            problem = (
                f"{file} is neither in the cache nor to be had from the hub ({cause:.120}). "
                "Check the name and the network"
            )
        raise InputError(f"Cannot load {self.name}: {problem}.")
