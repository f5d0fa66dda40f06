" The syntax of nnc models.
if exists('b:current_syntax')
    finish
endif

" Of two matches at one place, the later wins.
syntax match nncCall /\<\h\w*\ze\s*(/
syntax match nncCall /\%(->\s*\)\@<=\h\w*/
syntax match nncOperator /->\|[-+*\/%<>]\|[=!<>]=/
syntax match nncNumber /\%(\<\d\+\.\=\d*\|\.\d\+\)\%([eE][-+]\=\d\+\)\=/
syntax match nncString /"[^"]*"/
syntax match nncComment /#.*/ contains=@Spell
syntax match nncDefinition /\h\w*/ contained

syntax keyword nncStatement model const input target output param return train with ensemble
syntax keyword nncStatement def nextgroup=nncDefinition skipwhite
syntax keyword nncBoolean true false

" These words may also name values.
syntax match nncStatement /^\s*\zs\%(state\|statistic\|metric\|import\|require\|entry\)\>\%(\s*[=,[']\)\@!/
syntax match nncStatement /^\s*\zs\%(ignore\)\>\%(\s*[=,']\)\@!/
syntax match nncStatement /^\s*\zs\%(size\)\ze\s\+\h/
syntax match nncConditional /\<\%(if\|then\|else\|and\|or\|not\)\>\%(\s*[=,)]\)\@!/

highlight default link nncStatement Statement
highlight default link nncConditional Conditional
highlight default link nncBoolean Boolean
highlight default link nncNumber Number
highlight default link nncString String
highlight default link nncComment Comment
highlight default link nncOperator Operator
highlight default link nncCall Function
highlight default link nncDefinition Define

let b:current_syntax = 'nnc'
