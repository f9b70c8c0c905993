"""Download, upload and notebook bundles."""
