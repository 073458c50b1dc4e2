allow: [v4.example.com]
