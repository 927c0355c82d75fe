"""The public functions. Each checks its arguments, builds one `Problem` and runs its cached `Plan`."""
