// What PyTorch, Keras and NumPy call the things that the language has.
#include "frontend/check/expander.h"

#include <ctype.h>
#include <string.h>

// `theirs` is a list of words in lower case, without underscores.
typedef struct {
    const char *theirs, *ours;
} Synonym;

static const Synonym functions[] = {
    {"fullyconnected fc lazylinear", "'dense(units)'"},
    {"conv convolution", "'conv1d', 'conv2d' or 'conv3d'"},
    {"convtranspose1d", "'conv1d_transpose'"},
    {"convtranspose2d deconv deconv2d", "'conv2d_transpose'"},
    {"convtranspose3d", "'conv3d_transpose'"},
    {"depthwiseconv1d depthwiseconv2d separableconv1d separableconv2d",
     "a convolution with 'groups = size(x, channels)'"},
    {"maxpool maxpooling1d maxpooling2d maxpooling3d", "'maxpool1d', 'maxpool2d' or 'maxpool3d'"},
    {"avgpool averagepooling1d averagepooling2d averagepooling3d",
     "'avgpool1d', 'avgpool2d' or 'avgpool3d'"},
    {"globalaveragepooling1d globalaveragepooling2d globalaveragepooling3d", "'global_avgpool'"},
    {"globalmaxpooling1d globalmaxpooling2d globalmaxpooling3d adaptivemaxpool1d adaptivemaxpool2d",
     "'global_maxpool'"},
    {"adaptiveavgpool1d adaptiveavgpool2d adaptiveavgpool3d", "'adaptive_avgpool(size)'"},
    {"upsampling1d upsampling2d upsampling3d", "'upsample(factor)'"},
    {"interpolate resizing", "'resize(scale, mode = linear)'"},
    {"depthtospace", "'pixel_shuffle(factor)'"},
    {"zeropad1d zeropad2d zeropadding1d zeropadding2d reflectionpad1d reflectionpad2d "
     "replicationpad1d replicationpad2d",
     "'pad(before, after, over, mode)'"},
    {"centercrop cropping1d cropping2d", "'crop(like)' or 'slice(from, to, over)'"},
    {"batchnorm1d batchnorm2d batchnorm3d batchnormalization", "'batchnorm'"},
    {"instancenorm1d instancenorm2d instancenorm3d", "'instancenorm'"},
    {"layernormalization", "'layernorm'"},
    {"groupnormalization", "'groupnorm(groups)'"},
    {"rmsnormalization", "'rmsnorm'"},
    {"normalization standardscaler", "'standardize'"},
    {"dropout1d dropout2d spatialdropout1d spatialdropout2d",
     "'dropout(rate)', which drops single elements"},
    {"multiheadattention mha selfattention", "'attention(heads)'"},
    {"scaleddotproductattention dotproductattention sdpa", "'attend(q, k, v, heads)'"},
    {"rope rotaryembedding", "'rotary(heads)'"},
    {"positionalencoding positionembedding",
     "'sinusoidal_positions' or 'learned_positions(count)'"},
    {"bidirectional", "'bidirectional = true' on a recurrent layer"},
    {"lstmcell grucell rnncell convlstm2d", "'scan' of a def with a 'state'"},
    {"timedistributed vmap", "'each_step'"},
    {"masking packpaddedsequence", "'mask(lengths)'"},
    {"sequential", "a pipe: 'x -> f -> g'"},
    {"cat concatenate stack hstack", "'concat(a, b, over)'"},
    {"split chunk narrow", "'slice(from, to, over)'"},
    {"randomhorizontalflip randomverticalflip", "'random_flip(over)'"},
    {"flip", "'reverse(over)'"},
    {"view squeeze unsqueeze expanddims unflatten", "'reshape(type)'"},
    {"transpose permute swapaxes moveaxis rearrange",
     "index notation, as in 'y[b, j, i] = x[b, i, j]'"},
    {"matmul mm bmm dot einsum tensordot outer",
     "index notation, as in 'y[i, j] = sum(a[i, k] * b[k, j], over = k)'"},
    {"gather take indexselect takealongaxis",
     "index notation, as in 'y[b, e, f] = x[b, places[b, e, 0], f]'"},
    {"arange range eye tril triu", "index notation, as in 'y[i: 4, j: 4] = j <= i'"},
    {"scatter scatteradd indexadd segmentsum", "'scatter_sum(values, index, like)'"},
    {"maskedfill select", "'where(c, a, b)'"},
    {"clip clipbyvalue hardtanh relu6", "'clamp(x, lo, hi)'"},
    {"arcsin arccos arctan", "'asin', 'acos' or 'atan'"},
    {"arcsinh arccosh arctanh", "'asinh', 'acosh' or 'atanh'"},
    {"pow power square", "the operator '**'"},
    {"rsqrt reciprocal", "'1 / sqrt(x)' or '1 / x'"},
    {"mod remainder floordivide", "the operators '%' and '//'"},
    {"logicaland logicalor logicalnot", "the operators 'and', 'or' and 'not'"},
    {"reducesum reducemean reducemax reducemin amax amin",
     "'sum', 'mean', 'max' or 'min' with 'over'"},
    {"argmin", "'argmax(-x)'"},
    {"tocategorical", "'one_hot(classes)'"},
    {"detach nograd", "'stop_gradient'"},
    {"gradient gradients autograd derivative jacobian", "'grad(y, x)'"},
    {"randn randnlike gaussiannoise", "'random_normal(like)'"},
    {"rand randlike", "'random_uniform(like)'"},
    {"fft rfft spectrogram", "'stft(length, hop)'"},
    {"melspectrogram melscale", "'stft(length, hop) -> mel(bands, rate)'"},
    {"len", "'length(list)' or 'size(x, axis)'"},
    {"numel", "'count(x)'"},
    {"mseloss meansquarederror l2loss", "'mse(y, t)'"},
    {"l1loss meanabsoluteerror", "'mae(y, t)'"},
    {"huberloss smoothl1loss", "'huber(y, t)'"},
    {"crossentropyloss nllloss categoricalcrossentropy sparsecategoricalcrossentropy",
     "'cross_entropy(p, t)'"},
    {"bce bceloss bcewithlogitsloss binarycrossentropywithlogits",
     "'binary_cross_entropy(p, t, logits)'"},
    {"ctc", "'ctc_loss(log_probs, labels, counts)'"},
    {0},
};

// `ours` is a list too, of which a function has one at most.
static const Synonym arguments[] = {
    {"dim dims axis axes", "over"},
    {"kernelsize poolsize", "kernel"},
    {"strides", "stride"},
    {"dilationrate", "dilation"},
    {"outchannels outfeatures hiddensize", "filters units"},
    {"usebias", "bias"},
    {"numheads nhead", "heads"},
    {"numlayers", "layers"},
    {"numgroups", "groups"},
    {"numclasses", "classes"},
    {"numembeddings inputdim", "count"},
    {"embeddingdim outputdim", "size"},
    {"iscausal usecausalmask", "causal"},
    {"p", "rate"},
    {"epsilon", "eps"},
    {"learningrate", "lr"},
    {"negativeslope", "slope"},
    {"scalefactor", "scale factor"},
    {"fromlogits", "logits"},
    {"initialstate", "initial"},
    {"nfft", "length"},
    {"hoplength", "hop"},
    {0},
};

static const char *plain(Arena *arena, const char *name)
{
    Writer text = {.arena = arena};
    for (; *name; name++)
        if (*name != '_')
            writer_print(&text, "%c", tolower((unsigned char)*name));
    return writer_text(&text);
}

static bool has_word(Arena *arena, const char *list, const char *word)
{
    return strstr(arena_format(arena, " %s ", list), arena_format(arena, " %s ", word));
}

static const char *find_synonym(Arena *arena, const Synonym *synonyms, const char *name)
{
    while (synonyms->theirs && !has_word(arena, synonyms->theirs, name))
        synonyms++;
    return synonyms->ours;
}

void suggest_function(Diagnostics *diagnostics, const char *name, StringList known)
{
    if (diagnostics->dropping)
        return;
    Arena *arena = diagnostics->arena;
    const char *wanted = plain(arena, name);
    const char *ours =
        strcmp(name, "Linear") == 0 ? "'dense(units)'" : find_synonym(arena, functions, wanted);
    if (ours) {
        report_help(diagnostics, "use %s", ours);
        return;
    }
    FOR_EACH (function, known)
        if (strcmp(plain(arena, function), wanted) == 0) {
            report_help(diagnostics, "did you mean '%s'?", function);
            return;
        }
    report_suggestion(diagnostics, name, known);
}

bool suggest_argument(Diagnostics *diagnostics, const char *name, StringList known)
{
    Arena *arena = diagnostics->arena;
    const char *ours = find_synonym(arena, arguments, plain(arena, name));
    FOR_EACH (parameter, known)
        if (ours && has_word(arena, ours, parameter)) {
            report_help(diagnostics, "did you mean '%s'?", parameter);
            return true;
        }
    if (strcmp(name, "activation") != 0)
        return report_suggestion(diagnostics, name, known);
    report_help(diagnostics, "an activation is a layer of its own: 'dense(8) -> relu'");
    return true;
}
