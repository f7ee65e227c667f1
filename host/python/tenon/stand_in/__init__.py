"""The folder that `tenon.patch` puts first among those that Python imports from."""
