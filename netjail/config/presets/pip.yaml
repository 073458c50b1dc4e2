# Downloads from the indexes of pip and uv: those in your own settings, or pip's default.
# Write pip:min_age=3d to leave out younger releases. The rules are made anew at each launch.
# Write pip:files=files.example.com if your mirror sends its downloads to that host.
