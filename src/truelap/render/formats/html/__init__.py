"""Results as single HTML files that need no network and no server."""

from truelap.render.formats.html.profile import profile_page
from truelap.render.formats.html.result import result_page

__all__ = ["profile_page", "result_page"]
