" For nnc models: :make checks the file, and gq formats it.
if exists('b:did_ftplugin')
    finish
endif
let b:did_ftplugin = 1

setlocal commentstring=#\ %s comments=:# expandtab shiftwidth=4
setlocal formatprg=nnc\ fmt\ -
setlocal makeprg=nnc\ check\ %:S
setlocal errorformat=%f:%l:%c:\ %t%*[a-z]:\ %m,%-G%.%#
let b:undo_ftplugin = 'setlocal cms< com< et< sw< fp< mp< efm<'
