name: thumbnails
queue: photos
mode: map_reduce
map: {max_failed: 500}
run: {handler: thumbnails}
on_finish:
  http: {url: "http://127.0.0.1:8080/done"}
