allow: [www.example.com]
files: {hide: [notes.txt]}
secrets:
  BASE_KEY: {hosts: [www.example.com]}
limits: {upload: 100MB}
